// Follows panel.js. Answers belong to the form as it was asked, so any change of it stops and removes them.
let asking = null;

function dropAnswers() {
  if (asking?.ticket) server.stop(asking.ticket);
  asking = null;
  props.answers = "";
}

async function ask(how) {
  const own = { freely: how.freely ?? asking?.freely ?? [] }; // holds until the form changes
  dropAnswers();
  asking = own;
  await turn;
  let reply = await call("ask", { values: valuesWith({ ...how, freely: own.freely }) });
  own.ticket = reply.ticket;
  for (let count = 0; asking === own; count++) {
    props.answers = reply.html ?? "";
    await Promise.resolve();
    if (count === 0) form.querySelector(".replies")?.scrollIntoView({ block: "nearest" });
    if (!reply.ticket) return;
    reply = await call("follow", reply.ticket);
  }
  if (own.ticket) server.stop(own.ticket);
}

async function send(input) {
  const sent = { files: [], refused: [] };
  props.answers = '<div class="replies empty">Uploading…</div>';
  for (const file of [...input.files]) {
    const stored = file.size <= Number(input.dataset.limit) && (await upload(file).catch(() => null));
    stored ? sent.files.push(stored.path) : sent.refused.push(file.name);
  }
  input.value = "";
  pending = { ...pending, ...sent };
  await show();
  if (!asking) props.answers = "";
}

form.addEventListener("input", dropAnswers); // a text's change comes only once it is left
form.addEventListener("change", ({ target }) => {
  if (target.type !== "textarea") dropAnswers();
  if (target.type === "file" && target.files.length) turn = turn.then(() => send(target));
});
form.addEventListener("keydown", (event) => {
  if (event.target.name !== "question" || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  ask({});
});
form.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches(".stop")) server.stop(asking.ticket);
  else if (button?.dataset.ask) ask(JSON.parse(button.dataset.ask));
  else if (button?.matches(".example")) ask({ freely: [] });
  else if (button) dropAnswers();
});
