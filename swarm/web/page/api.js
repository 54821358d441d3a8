// Talking to the server. Every URL is relative, so the page works under any prefix.

const TOKEN = `swarm token ${location.pathname}`;

/** What the server is, once it has said: `app` is null if it only watches. */
export const server = { app: null };

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token.replace(/[^!-~]/g, ""));

/** JSON as a person typed it. It is sent as typed, since a round trip through JavaScript would round big integers. */
export class Typed {
  constructor(text, what) {
    try {
      JSON.parse(text);
    } catch (error) {
      throw new Error(`${what} is not JSON: ${error.message}. Text needs double quotes.`);
    }
    this.text = text;
  }
}

function spell(fields) {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  const one = (value) => (value instanceof Typed ? value.text : JSON.stringify(value));
  return `{${given.map(([name, value]) => `${JSON.stringify(name)}:${one(value)}`).join(",")}}`;
}

function parse(text) {
  if (!JSON.rawJSON || !/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  const exact = (_, value, { source }) => (/^-?\d{16,}$/.test(source ?? "") ? JSON.rawJSON(source) : value);
  return JSON.parse(text, exact);
}

function unreachable(error) {
  throw error.name === "AbortError" ? error : new Error("The server cannot be reached");
}

async function request(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  const response = await fetch(path, { headers, ...options }).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("locked"));
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The server answered ${response.status}`);
}

export async function getPage(path, query, signal) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const response = await request(`${path}?${new URLSearchParams(given)}`, { signal });
  return { items: parse(await response.text()), more: response.headers.has("Link") };
}

export const get = async (path, query, signal) => (await getPage(path, query, signal)).items;

export async function post(path, fields) {
  const response = await request(path, { method: "POST", body: spell(fields) });
  const run = parse(await response.text());
  dispatchEvent(new Event("changed"));
  return run;
}

/** A run's events, in batches. An EventSource cannot send a token. */
export async function* events(id, after, follow, signal) {
  const response = await request(`runs/${id}/events?after=${after}&follow=${follow}`, { signal });
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read().catch(unreachable)).done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    const batch = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
    const broken = batch.at(-1)?.error && batch.pop();
    yield batch;
    if (broken) throw new Error(broken.error);
  }
}
