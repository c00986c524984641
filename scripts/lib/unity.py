"""Compiles several sources as one translation unit, which reads and instantiates headers once.

As a program it is the compiler of a Meson build with -Dunity=on: unity.py COMPILER ARGUMENT...
Meson's own unity file would fail as soon as two sources gave one name to private things. So this
splits that file into groups without such names, and splits again a group that does not compile.
Sources need no care for it, and an error that it reports is one of a source alone.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

MOST_IN_A_GROUP = 10
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# After clang-format, a declaration in a namespace starts in the first column.
DECLARED_NAME = re.compile(
    r"^(?:(?:struct|class|union|enum class|enum) (\w+)|\w.*?(\w+)(?: =|[({\[;]))", re.MULTILINE
)
NOT_NAMES = {"", "static_assert", "requires", "alignas", "decltype", "operator", "template"}
TEMPLATE_ARGUMENTS = re.compile(r"<[^<>\n]*>")


@dataclass
class Group:
    sources: list[Path]
    private_names: set[str]
    directives: set[str]


def describe(source: Path) -> Group:
    if source.suffix != ".cpp":  # C compiles quickly anyway
        return Group([source], set(), {str(source)})
    text = source.read_text()
    private = "".join(UNNAMED_NAMESPACE.findall(text))
    private = TEMPLATE_ARGUMENTS.sub("", TEMPLATE_ARGUMENTS.sub("", private))
    names = {name for match in DECLARED_NAME.findall(private) for name in match} - NOT_NAMES
    names = {name for name in names if not name.startswith("TEST_")}
    # These change what later sources mean, so only sources that agree on them go together.
    directives = set(re.findall(r"^(?:using namespace|#define|#pragma) .*", text, re.MULTILINE))
    if any(line.startswith("#") for line in directives) or re.search(r"^int main\(", text, re.M):
        directives.add(str(source))
    return Group([source], names, directives)


def groups(sources: Iterable[Path]) -> list[list[Path]]:
    made: list[Group] = []
    for new in map(describe, sources):
        for group in made:
            if (
                len(group.sources) < MOST_IN_A_GROUP
                and group.directives == new.directives
                and group.private_names.isdisjoint(new.private_names)
            ):
                group.sources += new.sources
                group.private_names |= new.private_names
                break
        else:
            made.append(new)
    return [group.sources for group in made]


def take(words: list[str], option: str) -> str:
    """Removes an option and gives its value."""
    index = words.index(option)
    del words[index]
    return words.pop(index)


def compile_group(command: list[str], sources: list[Path], stem: str) -> list[str]:
    """Gives the objects. Each has its dependencies beside it, in NAME.d."""
    target = f"{stem}.{sources[-1].stem}.o"
    # GCC takes an included source for a header, where private types would be a fault.
    words = [*command, "-Wno-subobject-linkage"] if sources[-1].suffix == ".cpp" else [*command]
    words += [word for source in sources[:-1] for word in ("-include", str(source))]
    words += ["-MQ", "object", "-MF", f"{target}.d"]
    done = subprocess.run([*words, "-o", target, "-c", sources[-1]], stderr=subprocess.PIPE)
    messages = done.stderr.decode(errors="replace")
    if done.returncode == 0 or len(sources) == 1:
        sys.stderr.write(messages)
        if done.returncode != 0:
            sys.exit(1)
        return [target]
    cause = next((line for line in messages.splitlines() if "error" in line), "")
    print(f"unity: {len(sources)} sources are compiled in halves, after {cause}", file=sys.stderr)
    middle = len(sources) // 2
    return [
        *compile_group(command, sources[:middle], f"{stem}0"),
        *compile_group(command, sources[middle:], f"{stem}1"),
    ]


def main(words: list[str]) -> None:
    if not re.search(r"-unity\d+\.(c|cpp)$", words[-1]):
        os.execvp(words[0], words)
    listed = re.findall(r"^#include *<(.*)>", Path(take(words, "-c")).read_text(), re.MULTILINE)
    target, rule_file, rule_target = take(words, "-o"), take(words, "-MF"), take(words, "-MQ")
    objects = []
    for number, sources in enumerate(groups(Path(os.path.relpath(name)) for name in listed)):
        objects += compile_group(words, sources, f"{target}.{number}-")
    # Names in a rule are escaped already, so its text after the colon can be copied.
    rules = [Path(f"{name}.d").read_text().partition(":")[2].strip() for name in objects]
    Path(rule_file).write_text(f"{rule_target}: {' '.join(rules)}\n")
    sys.exit(subprocess.call(["ld", "-r", "-o", target, *objects]))


if __name__ == "__main__":
    main(sys.argv[1:])
