"""What is left to say of a text in Markdown or with tags. markdown-it parses it."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.common.html_blocks import block_names
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

_SPEECH_TAG = r"</?(?:break|voice|prosody)(?![\w:.-])[^<>]*>"
# Attributes need an equals sign, so that "a<b and c>d" keeps its words.
_TAG = re.compile(rf"(?i){_SPEECH_TAG}|</?[a-z][\w:.-]*(?:\s[^<>=]*=[^<>]*)?\s*/?>|<(?:\?xml|!doctype)[^<>]*>")
_TAG_NAME = re.compile(r"[^\s<>/]+")
_ATTRIBUTE = re.compile(
    r"""(?<![\w:-])([\w:-]+)\s*=\s*(?:["“”„]([^"“”]*)["“”]|['‘’]([^'‘’]*)['‘’]|([^\s>]+?)(?=\s|/?>))"""
)
# A comment, a task's box, and a footnote's mark.
_SILENT = re.compile(r"(?s)<!--(?:(?!<!--).)*?-->|(?<=[-*+] )\[[ xX]\] |\[\^\w{1,30}\](?::(?= ))?")
# Bold, which CommonMark misses in **Note:**text and in much Chinese and Japanese, and GitHub's [!NOTE].
_WRAPPED = re.compile(r"(?<![\\*\d])\*\*([^\s*][^*\n]{0,200})\*\*(?!\*)|\[!([A-Z]{3,9})\]")
_VERBATIM = re.compile(r"\[\[[^][]*\]\]|(?<=\d)\*+(?=\d)")  # a pronunciation, and a product
_EMPTY_LINE = re.compile(r"(?m)^[^\S\n]+$")
_FENCE = re.compile(r"(?m)^[-> \t]*```+[^`\n]*$|^[^\S\n]*(?:~{3,}|={3,})(?![~=])[\w+-]*[^\S\n]*$")  # or a scene's end
_ADDRESS = re.compile(r"[/#:]|\.\w")
_PARAGRAPH_TAGS = frozenset([*block_names, "br", "s"])


class Piece(NamedTuple):
    kind: Literal["text", "tag", "paragraph"]  # the last is the end of one
    text: str = ""


class Tag(NamedTuple):
    name: str
    closes: bool
    attributes: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> "Tag":
        attributes = {name.lower(): "".join(value).strip() for name, *value in _ATTRIBUTE.findall(text)}
        return cls(_TAG_NAME.findall(text)[0].lower(), text.startswith("</"), attributes)


def pieces_of(text: str, markdown: bool) -> Iterator[Piece]:
    """Without `markdown`, only blank lines and the tags <break>, <voice> and <prosody> have a meaning."""
    text = _EMPTY_LINE.sub("", re.sub(r"\r\n?", "\n", text).replace("\0", " ").lstrip("\ufeff"))
    if markdown:
        yield from _pieces(_MARKDOWN.parse(_FENCE.sub("", _WRAPPED.sub(r"\1\2", _SILENT.sub("", text)))))
        return
    for index, part in enumerate(re.split(rf"(?i)({_SPEECH_TAG}|\n\n)", text)):
        yield Piece("paragraph") if part == "\n\n" else Piece("tag" if index % 2 else "text", part)


def without_emphasis(text: str) -> str:
    """Returns a text without the pairs of asterisks or underscores that Markdown reads as emphasis."""
    if "*" not in text and "_" not in text:
        return text
    return "".join(token.content for token in _EMPHASIS.parseInline(text)[0].children or ())


def _pieces(tokens: Sequence[Token]) -> Iterator[Piece]:
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        if token.type in ("inline", "image"):
            yield from _pieces(token.children or ())
        elif token.type in ("text", "text_special", "code_inline"):
            yield Piece("text", token.content)
        elif token.type in ("softbreak", "hardbreak"):
            yield Piece("text", "\n")
        elif token.type == "tag":
            yield Piece("tag", token.content)
            if Tag.parse(token.content).name in _PARAGRAPH_TAGS:
                yield Piece("paragraph")
        elif token.type == "list_item_open" and token.info:  # the number may be a year that begins a paragraph
            yield Piece("text", f"{token.info}{token.markup} ")
        elif token.type in ("th_close", "td_close"):
            yield Piece("text", ", " if following and following.nesting > 0 else "")
        elif token.block and token.nesting <= 0:
            yield Piece("paragraph")


def _take(state: StateInline, silent: bool, pattern: re.Pattern[str], kind: str) -> bool:
    """An inline rule, which makes a token of a pattern's match."""
    if found := pattern.match(state.src, state.pos, state.posMax):
        if not silent:
            state.push(kind, "", 0).content = found[0]
        state.pos = found.end()
    return bool(found)


class _Prose(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """A line of a play, such as "[Anna]: Hello.", would otherwise be a link's definition, and be left out."""
        return bool(_ADDRESS.search(url))


_verbatim = partial(_take, pattern=_VERBATIM, kind="text")
_EMPHASIS = MarkdownIt("zero").enable("emphasis")
_EMPHASIS.inline.ruler.before("emphasis", "verbatim", _verbatim)
_MARKDOWN = _Prose("js-default").disable(["code", "fence"])  # an indented paragraph is prose
_MARKDOWN.inline.ruler.before("emphasis", "verbatim", _verbatim)
# CommonMark's own rule takes no curly quotes, and its rule for blocks would hide the text between two tags.
_MARKDOWN.inline.ruler.after("autolink", "tag", partial(_take, pattern=_TAG, kind="tag"))
