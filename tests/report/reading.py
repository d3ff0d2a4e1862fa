"""Parse a page as a browser would, and open the pictures in it."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

TAGS = {"html", "head", "meta", "title", "style", "body", "nav", "a", "section", "h1", "h2", "div"}
TAGS |= {"h3", "h4"}
TAGS |= {"p", "pre", "ul", "li", "figure", "img", "figcaption", "details", "summary"}
TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


class Page(HTMLParser):
    """The text by tag, the rows of the tables, and each picture's labels by its alt text."""

    def __init__(self, source):
        super().__init__()
        self.by_tag, self.rows, self.pictures, self.links, self._tag = {}, [], {}, [], None
        self.feed(source)
        self.text = "\n".join(x for texts in self.by_tag.values() for x in texts)

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS, f"a name became the tag <{tag}>"
        self._tag, attributes = tag, dict(attributes)
        if tag == "tr":
            self.rows.append([])
        elif tag == "a":
            self.links.append(attributes["href"])
        elif tag == "img":
            header, _, data = attributes["src"].partition(",")
            assert header == "data:image/svg+xml;base64"
            picture = ElementTree.fromstring(base64.b64decode(data))
            self.pictures[attributes["alt"]] = [x.text for x in picture.findall(".//{*}text")]

    def handle_data(self, data):
        if data.strip() and self._tag != "style":
            self.by_tag.setdefault(self._tag, []).append(data)
            if self._tag in ("th", "td"):
                self.rows[-1].append(data)

    def picture(self, words):
        [labels] = [x for alt, x in self.pictures.items() if words in alt]
        return labels


def reported(result, folder, **options):
    result.report(folder / "report.html", **options)
    return Page((folder / "report.html").read_text("utf-8"))
