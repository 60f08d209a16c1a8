"""From text to tokens: tree-sitter for the main languages, Pygments for the others, and words for prose."""

import re
import unicodedata
from dataclasses import replace
from enum import IntEnum
from functools import cache, lru_cache
from importlib import import_module
from typing import Any
from zlib import crc32

import numpy as np

from nearkin.kinds.documents import PROSE, Document
from nearkin.kinds.tokens import Function, Role, Tokens, spelling

GRAMMARS = ("python", "java", "c", "cpp", "c_sharp", "javascript", "go", "rust", "typescript", "tsx")

# What can be added or left out with no change in meaning, or none that takes any thought.
_OPTIONAL = {*"{};\"'`", "public", "private", "protected", "static", "final", "const", "pub"}
_PASSED_OVER = re.compile(
    r".*comment|import_(from_)?(statement|declaration)|package_(declaration|clause)|preproc_include|using_d.*"
    r"|use_declaration|string_(start|end)|line_continuation|hash_bang_line|\s*"
)
_LITERAL = re.compile(r"string_(content|fragment)|.*literal_content|(integer|float|number|preproc_arg)|.*_literal")
_COMPOUND = re.compile(r"(.*string|composite|func|class|compound|user_defined)_literal")
_FUNCTION = re.compile(r"(function|method|constructor|local_function)_(definition|declaration|item|statement)")
_BLOCK = re.compile(r"(class|struct|impl|interface)_(definition|declaration|specifier|item)|arrow_function")

# A character of a script that sets no spaces, or else a word. Short words say little, and go first in rewording.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[\uac00-\ud7af]{2,}|\d+|[^\W\d_\u0e00-\u0e7f\u3040-\u9fff]{4,}")
_STEM = 5
_PUNCTUATION = re.compile(r"[(){}\[\];=]")
_GUESSED_FROM = 20_000


class _Node(IntEnum):
    """What to do with a node of a syntax tree, where that is not to take it as a token in its `Role`."""

    PASS_OVER = 10
    FUNCTION = 11
    BLOCK = 12
    STATEMENT = 13


def lex(document: Document) -> Tokens:
    text, language = document.text, document.language or _guess(document.text)
    if language == PROSE:
        return _words(text)
    return _parsed(text, language) if language in GRAMMARS else _lexed(text, language)


def _guess(text: str) -> str:
    """The first grammar that takes the text whole, or else the one that has the least trouble with it."""
    sample = text[:_GUESSED_FROM]
    if 60 * len(_PUNCTUATION.findall(sample)) < len(sample) or not sample:
        return PROSE
    troubles = {}
    for language in GRAMMARS:
        root = _parse(sample.encode(), language)
        if not root.has_error:
            return language
        troubles[language] = _trouble(root)
    return min(troubles, key=troubles.__getitem__)


def _trouble(root: Any) -> int:
    total, nodes = 0, [root]
    while nodes:
        node = nodes.pop()
        if node.is_error or node.is_missing:
            total += 10 + node.end_byte - node.start_byte
        elif node.has_error:
            nodes += node.children
    return total


def _words(text: str) -> Tokens:
    return Tokens.of([(_stem(word[0]), Role.WORD, *word.span()) for word in _WORD.finditer(text)], [], [])


@lru_cache(2**16)
def _stem(word: str) -> int:
    """The first letters, which serves any language that inflects at the end."""
    return spelling(" " + unicodedata.normalize("NFKC", word).casefold()[:_STEM])


def _parsed(text: str, language: str) -> Tokens:
    source, actions = text.encode(), _grammar(language)[1]
    found: list[tuple[int, int, int, int]] = []
    breaks, functions, nodes = [], [], [_parse(source, language)]
    while nodes:
        node = nodes.pop()
        if type(node) is tuple:  # the end of a function or block
            breaks.append(len(found))
            if node[0] is not None:
                functions.append(Function(node[0], node[1], len(found)))
            continue
        action = actions.get(node.kind_id, 0)
        if action < 10 and (action or not node.child_count):
            start, end = node.byte_range
            if start < end:
                found.append((crc32(source[start:end]), action, start, end))
        elif action != _Node.PASS_OVER:
            children = node.children
            if action == _Node.STATEMENT and len(children) == 1 and children[0].type == "string":
                continue  # a docstring
            if action in (_Node.FUNCTION, _Node.BLOCK):
                breaks.append(len(found))
                nodes.append((_name(node) if action == _Node.FUNCTION else None, len(found)))
            nodes += children[::-1]
    tokens = Tokens.of(found, breaks, functions)
    if text.isascii():
        return tokens
    characters = np.append(0, np.cumsum(np.frombuffer(source, np.uint8) >> 6 != 2))
    return replace(tokens, spans=characters[tokens.spans].astype(np.int32))


def _name(function: Any) -> int | None:
    node = function
    while inner := node.child_by_field_name("name") or node.child_by_field_name("declarator"):
        node = inner
    return None if node.child_count else crc32(node.text)


def _parse(source: bytes, language: str) -> Any:
    from tree_sitter import Parser

    return Parser(_grammar(language)[0]).parse(source).root_node


@cache
def _grammar(language: str) -> tuple[Any, dict[int, int]]:
    from tree_sitter import Language

    if language in ("typescript", "tsx"):
        grammar = Language(getattr(import_module("tree_sitter_typescript"), f"language_{language}")())
    else:
        grammar = Language(import_module(f"tree_sitter_{language}").language())
    kinds = range(grammar.node_kind_count)
    return grammar, {
        each: int(_action(grammar.node_kind_for_id(each) or "", grammar.node_kind_is_named(each))) for each in kinds
    }


def _action(kind: str, is_named: bool) -> Role | _Node:
    if not is_named:
        return _Node.PASS_OVER if kind in _OPTIONAL or not kind.strip() else Role.SYNTAX
    if _PASSED_OVER.fullmatch(kind):
        return _Node.PASS_OVER
    if kind.endswith(("identifier", "identifier_pattern", "label_name")) and not kind.startswith(
        ("scoped", "qualified", "nested")
    ):
        return Role.NAME
    if _LITERAL.fullmatch(kind) and not _COMPOUND.fullmatch(kind):
        return Role.LITERAL
    if _FUNCTION.fullmatch(kind):
        return _Node.FUNCTION
    return _Node.BLOCK if _BLOCK.fullmatch(kind) else _Node.STATEMENT if kind == "expression_statement" else Role.SYNTAX


def _lexed(text: str, language: str) -> Tokens:
    """A lexer knows no functions, so here their order matters a little, where two of them meet."""
    from pygments.lexers import find_lexer_class
    from pygments.token import Comment, Literal, Name, String, Text

    found = []
    for start, kind, written in find_lexer_class(language)().get_tokens_unprocessed(text):
        token = written.strip()
        if token and token not in _OPTIONAL and kind not in Comment and kind not in String.Doc:
            is_name = kind in Text or (kind in Name and kind not in Name.Builtin and kind not in Name.Tag)
            role = Role.NAME if is_name else Role.LITERAL if kind in Literal else Role.SYNTAX
            found.append((spelling(token), int(role), start, start + len(written.rstrip())))
    return Tokens.of(found, [], [])
