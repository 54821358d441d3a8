"""Crawl a site on this machine. Scouts claim its URLs through the findings, so no page is fetched twice.

    python examples/crawler.py      # serves a small site of its own, and crawls it
    swarm run examples/crawler.py:app --input '"http://127.0.0.1:8000/"'

When two scouts claim one URL in the same round, both have read the key and written it, so one runs again and sees the
other's claim. A conflict is found only when a step ends, which is why fetching is left to the next step.
"""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from string import punctuation
from urllib.parse import quote, urldefrag, urljoin, urlsplit
from urllib.request import HTTPHandler, OpenerDirector

from msgspec import Struct

from swarm import Fail, Results, Runtime, Start, Step, Swarm

app = Swarm("crawler")

MAX_PAGES = 1000
MAX_PAGE_BYTES = 2_000_000


class Page(Struct):
    url: str
    status: int
    title: str
    links: list[str]


class Claimed(Struct):
    urls: list[str]


class Site(Struct):
    pages: dict[str, str] = {}  # each URL's title
    broken: dict[str, str] = {}  # and what went wrong with the others


class Outline(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.title, self.in_title = "", False
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.in_title = tag == "title"
        if tag == "a" and (target := dict(attrs).get("href")):
            self.links.append(target)

    def handle_endtag(self, tag: str) -> None:
        self.in_title = False

    def handle_data(self, data: str) -> None:
        self.title += data if self.in_title else ""


def canonical(url: str) -> str:
    parts = urlsplit(urldefrag(url).url)
    return quote(parts._replace(path=parts.path or "/").geturl(), safe=punctuation)


def fetch(url: str) -> Page:
    """One page, with its links to the same site. A redirect counts as a link, so it cannot lead us off the site."""
    opener = OpenerDirector()  # a bare one uses no proxy, follows no redirect, and raises for no status
    opener.add_handler(HTTPHandler())
    outline = Outline()
    with opener.open(url, timeout=10) as response:
        if response.status >= 500:  # it may pass, so fail the step and have it tried again
            raise OSError(f"HTTP {response.status}")
        if response.status < 300 and response.headers.get_content_type() == "text/html":
            body = response.read(MAX_PAGE_BYTES)
            outline.feed(body.decode(response.headers.get_content_charset("utf-8"), errors="replace"))
        links = []
        for target in [*outline.links, *response.headers.get_all("Location", [])]:
            with suppress(ValueError):  # not a URL
                links.append(canonical(urljoin(url, target.strip())))
    on_site = [link for link in dict.fromkeys(links) if urlsplit(link)[:2] == urlsplit(url)[:2]]
    return Page(url, response.status, " ".join(outline.title.split()), on_site)


@app.agent(count=4)
async def fetcher(step: Step[None], url: str) -> Page:
    return await step.call(fetch, url)


@app.agent(count=4)
async def scout(step: Step[None], page: Page) -> Claimed:
    new = [url for url in page.links if f"claimed/{url}" not in step.findings]
    for url in new:
        step.findings[f"claimed/{url}"] = page.url
    return Claimed(new)


@app.supervisor(state=Site)
async def lead(step: Step[Site], message: Start[str] | Results[Page | Claimed]) -> None:
    site = step.state
    match message:
        case Start(input=url):
            if urlsplit(url).scheme != "http" or urlsplit(url).hostname not in ("127.0.0.1", "::1", "localhost"):
                raise Fail(f"{url!r} is not a site on this machine; give one such as 'http://127.0.0.1:8000/'")
            step.findings[f"claimed/{canonical(url)}"] = "input"
            step.assign(fetcher, [canonical(url)])
        case Results(role="fetcher", values=values, failures=failures):
            pages = [page for page in values if isinstance(page, Page)]
            site.pages |= {page.url: page.title for page in pages if page.status < 300}
            site.broken |= {page.url: f"HTTP {page.status}" for page in pages if page.status >= 400}
            site.broken |= {failure.task: str(failure.error) for failure in failures}
            step.assign(scout, pages)
        case Results(values=values):
            room = max(0, MAX_PAGES - len(site.pages) - len(site.broken))
            if urls := [url for claimed in values if isinstance(claimed, Claimed) for url in claimed.urls][:room]:
                step.assign(fetcher, urls, allow_failures=True)
            else:
                step.finish(site)


class SampleSite(BaseHTTPRequestHandler):
    """Twenty pages that link to each other many times over, and to one that is missing."""

    def do_GET(self) -> None:
        number = {"/": 0, **{f"/{n}": n for n in range(1, 20)}}.get(self.path)
        if number is None:
            self.send_error(404)
            return
        targets = ["/", "/missing", *(f"/{(number * k) % 19 + 1}" for k in (1, 2, 3))]
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"<title>Page {number}</title>{''.join(f'<a href={to}>on</a>' for to in targets)}".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serve(site: type[BaseHTTPRequestHandler]) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), site) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


async def main(url: str) -> None:
    async with Runtime(app, home=None) as runtime:  # the site goes when we do, so there is nothing to resume
        run = await runtime.start(url)
        site = await run.result(type=Site)
    for page, title in site.pages.items():
        print(page, title)
    for page, problem in site.broken.items():
        print(page, "is broken:", problem)


if __name__ == "__main__":
    with serve(SampleSite) as address:
        asyncio.run(main(address))
