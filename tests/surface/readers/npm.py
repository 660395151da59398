"""The npm package: entry points, exports and every type that they lead to; and the served modules' exports."""

import json
import re

from tests.surface.readers.product import ROOT, folder, matches
from tests.surface.readers.typescript import INTERNAL, STRING, lookup, module, outermost, split, tidy

SOURCE = ROOT / "clients/browser/src"

_WRITTEN_BY_USERS = {"Answer", "Consent", "Tool"}
"""With every `...Options`. In these, a new required member is a break."""
_PARTS = ("card", "title", "arguments", "approve", "decline")
"""The element's parts that the manual names."""


def facts():
    package = json.loads((SOURCE.parent / "package.json").read_text("utf-8"))
    yield f"package {package['name']}: {package['type']}, for Node {package['engines']['node']}"
    yield from (f"peer {name} {versions}" for name, versions in package["peerDependencies"].items())

    declarations = Declarations()
    for entry, files in package["exports"].items():
        if isinstance(files, str):  # Such as package.json.
            yield f"{package['name']}{entry[1:]} is a file"
            continue
        path = SOURCE / files["default"].removeprefix("./dist/").replace(".js", ".ts")
        for name, local in module(path).exports.items():
            yield f"{package['name']}{entry[1:]} exports {name}"
            declarations.named.add(lookup(path, local))
    yield from declarations.facts()

    for served in (folder("farcall_gateway") / "static/sdk").glob("*.js"):
        for item in matches(r"export ?\{([^}]*)\}", served.read_text("utf-8"))[-1].split(","):
            yield f"/v1/sdk/{served.name} exports {item.split()[-1]}"

    source = "\n".join(path.read_text("utf-8") for path in SOURCE.rglob("*.ts"))
    yield from (f"element <{tag}>" for tag in matches(r'customElements\.define\("([\w-]+)"', source))
    yield from (f"element event {name}" for name in matches(r'CustomEvent\("(\w+)"', source))
    yield from (f"element style {name}" for name in matches(r"var\((--farcall-[\w-]+)", source))
    yield from (f"element part {name}" for name in _PARTS if re.search(rf'element\(.*"{name}"', source))


class Declarations:
    """Describes those in `named`, and then those that their descriptions name."""

    def __init__(self):
        self.named = set()

    def facts(self):
        described = set()
        while waiting := self.named - described:
            described |= waiting
            for each in waiting:
                yield from getattr(self, f"_{each.kind}")(each.name, each)

    def _note(self, declaration, text):
        # A word before a colon or a parenthesis is a member's name, not a type.
        for word in re.findall(r"\b[A-Z]\w*\b(?!\??[:(])", re.sub(STRING, "", text)):
            if found := lookup(declaration.module, word):
                self.named.add(found)
        return text

    def _interface(self, name, declaration):
        generics, _, _ = _parts(declaration)
        yield f"interface {name}{self._note(declaration, generics)}"
        required = []
        for owner, member in _members(declaration):
            yield from self._member(name, owner, member)
            required += re.findall(r"^(?:readonly )?(\w+)[:(<]", member)
        if name in _WRITTEN_BY_USERS or name.endswith("Options"):
            yield f"{name} requires {', '.join(sorted(required)) or 'nothing'}"

    def _member(self, name, declaration, member):
        member = self._note(declaration, member)
        readonly = " (read-only)" if member.startswith("readonly ") else ""
        member = member.removeprefix("readonly ")
        if choices := re.fullmatch(rf"(\w+\??): \(?((?:{STRING}(?: \| )?)+)\)?( \| null)?", member):
            yield f"{name}.{choices[1]}: choice{choices[3] or ''}{readonly}"
            yield from (f"{name}.{choices[1]} may be {each}" for each in split(choices[2], "|"))
        else:
            yield f"{name}.{member}{readonly}"

    def _type(self, name, declaration):
        start = next(position for position, token in outermost(declaration.text) if token == "=")
        text = self._note(declaration, declaration.text)
        head, value = tidy(text[:start]), tidy(text[start + 1 :]).removesuffix(";")
        branches = split(value, "|")
        if all(re.fullmatch(STRING, each) for each in branches):
            yield from (f"type {name} may be {each}" for each in branches)
        else:
            yield f"type {name}{head} = {value.removeprefix('| ')}"

    def _function(self, name, declaration):
        signature = re.match(r".*?(?<!:) \{$", declaration.text, re.DOTALL | re.MULTILINE)[0][:-2]
        yield f"function {name}{self._note(declaration, tidy(signature))}"

    def _const(self, name, declaration):
        """An object's keys. Its values are not part of its type."""
        keys = re.findall(r"^  (\w+):", declaration.text, re.MULTILINE)
        yield from (f"{name}.{key}" for key in keys)
        yield f"const {name}"

    def _class(self, name, declaration):
        head, _, body = declaration.text.partition(" {\n")
        bases = [base for base in re.findall(r"extends (\w+)", head) if not lookup(declaration.module, base)]
        yield f"class {name}" + "".join(f" extends {base}" for base in bases)
        # A member begins two spaces in, and its signature ends at its body, its value or its semicolon.
        for member in re.findall(r"^  ([a-z].*?)(?: \{\}?$|;$| = )", body, re.DOTALL | re.MULTILINE):
            member = re.sub(r"^(declare|override) ", "", tidy(member))
            if "#" not in member and not member.startswith(("private ", "protected ")):
                yield from self._member(name, declaration, member)


def _parts(interface):
    """Its type parameters, its bases and its own members."""
    start = next(position for position, token in outermost(interface.text) if token == "{")
    generics, bases = re.fullmatch(r"(<.*?>)? ?(?:extends (.*))?", tidy(interface.text[:start])).groups("")
    return generics, split(bases, ","), split(interface.text[start + 1 : -1], ";")


def _members(interface):
    """With those of its bases, so that moving a member to one changes nothing."""
    _, bases, members = _parts(interface)
    for base in bases:
        found = lookup(interface.module, base)
        yield from _members(found) if found and found.kind == "interface" else [(interface, f"...{base}")]
    yield from ((interface, member) for member in members if not member.startswith(INTERNAL))
