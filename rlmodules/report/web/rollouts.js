"use strict";
const GROUPS_AT_ONCE = 10;
const MARKS = { k: "thinking", f: "forced", t: "trained" };
const GROUPS = Object.entries(DATA.groups).flatMap(([run, groups]) => groups.map((group) => ({ ...group, run })));

const anyTurn = (flag) => (episode) => episode.messages.some((message) => message[flag]);
const OUTCOMES = {
  correct: (episode) => episode.correct,
  wrong: (episode) => !episode.correct && episode.reward !== null,
  "verifier failed": (episode) => episode.reward === null,
  "advantage above 0": (episode) => episode.advantage > 0,
  "advantage below 0": (episode) => episode.advantage < 0,
  "with thinking": anyTurn("thinking_tokens"),
  "forced close": anyTurn("forced_close"),
  truncated: anyTurn("truncated"),
};
const KINDS = { "rewards differ": (group) => !isFlat(group), "rewards are equal": isFlat };

function isFlat(group) {
  const scored = group.episodes.filter((episode) => episode.reward !== null);
  const result = (e) => String([e.player, e.reward, ...e.messages.flatMap((message) => message.return ?? [])]);
  return new Set(scored.map(result)).size === new Set(scored.map((e) => e.player)).size;
}

function matches() {
  const [outcome, kind, search] = ["outcome", "kind", "search"].map((id) => byId(id).value);
  const holds = (text) => text.toLowerCase().includes(search.toLowerCase());
  const says = (episode) => episode.messages.some(({ spans }) => holds(spans.map(([text]) => text).join("")));
  const chosen = (group) =>
    ["run", "step", "task", "level"].every((id) => ["", String(group[id])].includes(byId(id).value));
  const direction = byId("order").selectedIndex ? 1 : -1;
  return GROUPS.filter((group) => chosen(group) && (!kind || KINDS[kind](group)))
    .map((group) => ({
      group,
      episodes: group.episodes.filter((e) => (!outcome || OUTCOMES[outcome](e)) && (holds(group.question) || says(e))),
    }))
    .filter(({ episodes }) => episodes.length)
    .sort((a, b) => direction * (a.group.step - b.group.step));
}

const rounded = (value) => (value === null ? "none" : String(Number(value.toFixed(3))));
const listed = (figures) =>
  Object.entries(figures)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${name.replaceAll("_", " ")} ${rounded(value)}`);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function messageView(message, turn) {
  const sampled = turn > 0 && message.role === "assistant";
  const spans = message.spans.map(([text, marks]) => {
    const names = [...marks].map((mark) => MARKS[mark]);
    const classes = [...names, sampled && !marks && "untrained", text.startsWith("\n") && "break"];
    return Object.assign(element("span", classes.filter(Boolean).join(" "), text), { title: names.join(", ") });
  });
  const facts = [
    turn ? `turn ${turn}, ${message.role}` : message.role,
    message.tokens && counted(message.tokens, "token"),
    ...listed({ reward: message.reward, return: message.return, advantage: message.advantage }),
    message.forced_close && "forced close",
    message.truncated && "truncated",
  ];
  const role = element("div", "role", facts.filter(Boolean).join(" · "));
  return element("div", sampled ? "message" : "message given", role, element("div", "text", ...spans));
}

function promptView(messages) {
  return element("details", "", element("summary", "", "Prompt"), ...messages.map((m) => messageView(m, 0)));
}

function episodeView(episode, group) {
  const verdict = episode.correct ? "correct" : episode.reward === null ? "unscored" : "wrong";
  const players = group.episodes.some((other) => other.player);
  const who = players && `attempt ${episode.attempt ?? 0}, player ${episode.player ?? 0}`;
  const earned = listed({ reward: episode.reward, advantage: episode.advantage }).join(" · ");
  return element(
    "article",
    `episode ${verdict}`,
    element("div", "verdict", element("b", "", verdict), earned),
    element("div", "figures", [who, ...listed(episode.figures), episode.error].filter(Boolean).join(" · ")),
    group.prompts.length > 1 && promptView(group.prompts[episode.prompt]),
    ...episode.messages.map((message, place) => messageView(message, Math.floor(place / 2) + 1)),
  );
}

function groupView({ group, episodes }) {
  const correct = group.episodes.filter((episode) => episode.correct).length;
  const facts = [
    Object.keys(DATA.groups).length > 1 && group.run,
    `${group.task} level ${group.level}`,
    `${correct} of ${group.episodes.length} correct`,
    episodes.length < group.episodes.length && `${episodes.length} shown`,
  ];
  const quiet = element("span", "quiet", ` · ${facts.filter(Boolean).join(" · ")}`);
  return element(
    "div",
    "group card",
    element("h3", "", `Step ${group.step}, group ${group.group}`, quiet),
    element("div", "question", group.question),
    group.answer && element("div", "question quiet", `Reference answer: ${group.answer}`),
    group.prompts.length === 1 && promptView(group.prompts[0]),
    element("div", "episodes", ...episodes.map((episode) => episodeView(episode, group))),
  );
}

let waiting = [];

function showMore() {
  byId("groups").append(...waiting.splice(0, GROUPS_AT_ONCE).map(groupView));
  byId("more").hidden = !waiting.length;
}

function filter() {
  waiting = matches();
  const episodes = waiting.reduce((sum, match) => sum + match.episodes.length, 0);
  byId("count").textContent = `${counted(episodes, "episode")} in ${counted(waiting.length, "group")}`;
  byId("groups").replaceChildren();
  showMore();
}

function offer(id, values) {
  byId(id).append(new Option("all", ""), ...values.map((value) => new Option(value, value)));
  byId(id).parentElement.hidden = values.length < 2;
}

for (const id of ["run", "step", "task", "level"]) offer(id, distinct(GROUPS.map((group) => String(group[id]))));
offer("outcome", Object.keys(OUTCOMES));
offer("kind", Object.keys(KINDS));
for (const select of byId("filters").querySelectorAll("select")) select.addEventListener("change", filter);
byId("search").addEventListener("input", filter);
byId("more").addEventListener("click", showMore);
filter();
