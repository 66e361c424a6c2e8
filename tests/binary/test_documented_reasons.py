import ast
import re

from support import ROOT


def reasons_in_source():
    """The literal codes among the second arguments of LoadError."""
    for path in (ROOT / "lazyops").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("LoadError"):
                given = [keyword.value for keyword in node.keywords if keyword.arg == "reason"]
                for reason in [*node.args[1:2], *given]:
                    choices = [reason.body, reason.orelse] if isinstance(reason, ast.IfExp) else []
                    for choice in choices or [reason]:
                        if isinstance(choice, ast.Constant):
                            yield choice.value


def test_the_table_has_every_reason_and_no_other():
    table = (ROOT / "docs" / "errors.md").read_text().partition("## Reasons")[2]
    documented = re.findall(r"^\| `(\w+)` \|", table.partition("\n## ")[0], re.MULTILINE)
    assert len(documented) == len(set(documented))
    assert set(reasons_in_source()) <= set(documented)
    source = "".join(path.read_text() for path in (ROOT / "lazyops").rglob("*.py"))
    assert [reason for reason in documented if f'"{reason}"' not in source] == []
