"""A folder of page images and PDFs, with an index of their words."""

import functools
import hashlib
import io
import itertools
import re
import threading
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmrl.console import say_once
from mmrl.errors import UserError, raise_problems, require_extra
from mmrl.files import cache_folder, open_text, write_cached
from mmrl.media.images import SUFFIXES, find_files
from mmrl.media.probe import ImageFile, file_stamp, probe_images

MAX_PAGES = 100_000
PAGE_SIDE = 2048  # at which a PDF's page is drawn, so that a zoom has detail to show
# Chinese and Japanese have no spaces, so each of their characters is a word.
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_pdfium = threading.Lock()  # it must not be entered twice at once


@dataclass(frozen=True)
class Page:
    name: str  # its file's path within the folder; in a PDF, followed by # and its number from 1
    path: Path
    words: list[str]
    number: int | None = None  # in a PDF, from 0

    def image(self) -> ImageFile:
        path = str(self.path if self.number is None else self._drawn(self.number))
        if isinstance(probed := probe_images([path])[path], str):
            raise UserError(f"page {self.name}: {probed}")
        return probed

    def _drawn(self, number: int) -> Path:
        import pypdfium2

        key = hashlib.sha256(f"{self.path} {file_stamp(str(self.path))} {number}".encode(errors="replace")).hexdigest()
        if not (drawn := cache_folder() / "pages" / f"{key[:24]}.png").exists():
            with _pdfium, pypdfium2.PdfDocument(self.path) as document:
                page, content = document[number], io.BytesIO()
                page.render(scale=PAGE_SIDE / max(page.get_size())).to_pil().save(content, "PNG", compress_level=1)
            write_cached(drawn, content.getvalue())
        return drawn


class PageIndex:
    def __init__(self, folder: Path, paths: list[Path], stamp: str) -> None:
        require_extra("search", "bm25s", "the tool search")
        import bm25s

        self.stamp, self.pages = stamp, list[Page]()
        for page in (page for path in paths if path.suffix.lower() != ".txt" for page in _pages(folder, path)):
            self.pages.append(page)
            if len(self.pages) > MAX_PAGES:
                raise UserError(f"{folder}: has over the limit of {MAX_PAGES:,} pages")
        if not any(page.words for page in self.pages):
            found = "no page has any text" if self.pages else "it holds no picture and no PDF"
            raise UserError(f"{folder}: the index to search is empty, as {found}")
        if blank := [page.name for page in self.pages if not page.words]:
            say_once(f"Warning: {folder}: {len(blank)} pages have no text and cannot be found, first {blank[0]}.")
        probed = probe_images(str(page.path) for page in self.pages if page.number is None)
        raise_problems([f"{folder}: {problem}" for problem in probed.values() if isinstance(problem, str)])
        self._bm25 = bm25s.BM25()
        self._bm25.index([page.words for page in self.pages], show_progress=False)

    def matches(self, query: str) -> Iterator[Page]:
        """The pages that share a word with the query, the best first."""
        known = [word for word in words_of(query) if word in self._bm25.vocab_dict]
        scores = self._bm25.get_scores(known) if known else np.zeros(0)
        found = np.flatnonzero(scores > 0)
        return (self.pages[index] for index in found[np.argsort(-scores[found], kind="stable")])


def page_index(folder: Path) -> PageIndex:
    """It is built once for as long as the files stay as they are."""
    if not folder.is_dir():
        raise UserError(f"{folder}: is not a folder of pages to search")
    paths = find_files(folder, (*SUFFIXES, ".pdf", ".txt"))
    stamps = repr([(str(path), file_stamp(str(path))) for path in paths])
    return _index(folder, tuple(paths), hashlib.sha256(stamps.encode(errors="replace")).hexdigest())


def words_of(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKC", text).casefold())


@functools.lru_cache(maxsize=2)
def _index(folder: Path, paths: tuple[Path, ...], stamp: str) -> PageIndex:
    return PageIndex(folder, list(paths), stamp)


def _pages(folder: Path, path: Path) -> list[Page]:
    """A picture's text is in a .txt file of its name. Without one, it is found by that name."""
    name = path.relative_to(folder).as_posix()
    if path.suffix.lower() != ".pdf":
        if not (beside := path.with_suffix(".txt")).exists():
            return [Page(name, path, words_of(name.removesuffix(path.suffix)))]
        with open_text(beside) as file:
            return [Page(name, path, words_of(file.read()))]
    import pypdfium2

    try:
        with _pdfium, pypdfium2.PdfDocument(path) as document:
            texts = [page.get_textpage().get_text_bounded() for page in itertools.islice(document, MAX_PAGES + 1)]
    except pypdfium2.PdfiumError as error:
        raise UserError(f"{path}: is damaged or locked, and cannot be read as a PDF ({error})") from None
    return [Page(f"{name}#{number + 1}", path, words_of(text), number) for number, text in enumerate(texts)]
