"""Looking at a report or the demo: in headless Chromium, or over HTTP as its page does."""

import os
import re
from contextlib import contextmanager, suppress
from html import unescape
from pathlib import Path

import httpx2
from helpers import wait_until
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from mmrl.tasks._browser import FLAGS, find_programs

PATIENCE = 60


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, address, width=1400, height=1000):
        self.driver.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride",
            {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False},
        )
        self.driver.get(address)

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        self.until(lambda: self.all(selector))
        return self.all(selector)[0]

    def each(self, selector, expression):
        """Of every element `e`, in one step, as the page may be redrawn at any time."""
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return self.driver.execute_script(script, selector)

    def texts(self, selector):
        return self.each(selector, "e.innerText")

    def values(self, selector):
        return self.each(selector, "e.value")

    def boxes(self, selector):
        """Left, top, right and bottom, in the window."""
        return self.each(selector, "['left', 'top', 'right', 'bottom'].map(side => e.getBoundingClientRect()[side])")

    def overflowing(self, selector):
        return list(filter(None, self.each(selector, "e.scrollWidth > e.clientWidth + 1 && e.outerHTML.slice(0, 99)")))

    def until(self, condition):
        wait_until(condition, PATIENCE)

    def shows(self, selector, text):
        try:
            self.until(lambda: any(text in own for own in self.texts(selector)))
        except AssertionError:
            raise AssertionError(f"{text!r} is not in {self.texts(selector)}") from None

    def click(self, selector, text=""):
        self.shows(selector, text)

        def clicked():
            with suppress(StopIteration, StaleElementReferenceException):  # the page may redraw meanwhile
                next(own for own in self.all(selector) if text in own.text and own.is_displayed()).click()
                return True

        self.until(clicked)

    def point_at(self, element, across):
        """`across` runs from -1 at its left to 1 at its right."""
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        ActionChains(self.driver).move_to_element_with_offset(element, across * element.rect["width"] / 2, 0).perform()

    def tab(self, name):
        self.click("button[role=tab]", name)

    def choose(self, panel, name, entry):
        selector = f"#{panel} select[name={name}]"
        self.shows(f"{selector} option", entry)
        Select(self.one(selector)).select_by_index(
            [entry in own for own in self.texts(f"{selector} option")].index(True)
        )

    def chosen(self, panel, name):
        return "".join(self.texts(f"#{panel} select[name={name}] option:checked"))

    def type(self, selector, text):
        """In the place of what is there."""
        self.one(selector).send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE, text)

    def upload(self, *paths):
        self.one("#try input[type=file]").send_keys("\n".join(str(Path(path).absolute()) for path in paths))

    def answered(self):
        self.one(".replies:not(.running, .empty)")
        return self.texts(".replies .answer > .response")

    def ask(self, question=None):
        if question is not None:
            self.type("[name=question]", question)
        self.click("#try .ask")
        return self.answered()

    def example(self, question):
        self.click(f".example[aria-label$=': {question}']")
        return self.answered()


@contextmanager
def browser():
    options, (program, driver) = webdriver.ChromeOptions(), find_programs()
    options.binary_location = program
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    for flag in (*FLAGS, only_loopback, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as driver:
        yield Page(driver)


class User:
    """What the page does when someone asks, without a browser."""

    def __init__(self, address):
        self.http = httpx2.Client(base_url=address, timeout=120, trust_env=False)

    def call(self, name, data):
        panel = next(
            own for own in self.http.get("config").json()["components"] if own["props"].get("elem_id") == "try"
        )
        body = {"component_id": panel["id"], "fn_name": name, "session_hash": "someone", "data": data}
        return self.http.post("gradio_api/component_server", json=body).raise_for_status().json()

    def upload(self, path):
        return self.http.post("gradio_api/upload", files={"files": (Path(path).name, Path(path).read_bytes())})

    def submit(self, files, question="", task="colour (as trained)", model="tuned", beside="Nothing"):
        values = {"question": [question], "task": [task], "model": [model], "beside": [beside], "files": files}
        return self.call("ask", {"values": values})

    def ask(self, *paths, **asked):
        reply = self.submit([self.upload(path).json()[0] for path in paths], **asked)
        while reply.get("ticket"):
            reply = self.call("follow", reply["ticket"])
        return reply["html"]


def responses(html):
    cards = re.findall(r"<article.*?</article>", html, re.DOTALL)
    return [unescape(text) for card in cards for text in re.findall(r'class="response">([^<]*)', card)]
