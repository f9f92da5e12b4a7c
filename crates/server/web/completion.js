// A streamed chat completion, read as any client of the endpoint reads it.

import { request } from "./api.js";

/** @import { Step, Turn } from "./types.js" */

/**
 * Fills in `reply` as it arrives. If this throws, what had arrived is still there.
 * @param {Step[]} history
 * @param {Step & { turn: Turn }} reply Its turn names the model to ask.
 * @param {AbortSignal} signal
 * @param {() => void} grown
 */
export async function complete(history, reply, signal, grown) {
  const messages = history.map(({ role, text }) => ({ role, content: text }));
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "content-type": "application/json", "x-clotho-source": "page" },
    body: JSON.stringify({ model: reply.turn.model, messages, stream: true }),
    signal,
  });
  reply.turn.id = response.headers.get("x-clotho-turn") ?? "";
  let isWhole = false;
  // Reading on to the very end means that the reply has been recorded, and can be rated.
  for await (const line of lines(response)) {
    const data = line.startsWith("data:") ? line.slice(5).trim() : "";
    isWhole ||= data === "[DONE]";
    if (!data.startsWith("{")) continue;
    const { error, choices } = JSON.parse(data);
    if (error) throw new Error(error.message ?? String(error));
    const { delta, finish_reason } = choices?.[0] ?? {};
    const thought = delta?.reasoning_content ?? delta?.reasoning;
    if (thought) reply.reasoning = (reply.reasoning ?? "") + thought;
    reply.text += delta?.content ?? "";
    if (finish_reason) reply.turn.finish_reason = finish_reason;
    grown();
  }
  if (!isWhole && !reply.turn.finish_reason) throw new Error("The stream ended before the reply did.");
}

/** @param {Response} response */
async function* lines(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
    const pieces = (unfinished + chunk.value).split("\n");
    unfinished = pieces.pop() ?? "";
    yield* pieces;
  }
  yield unfinished;
}
