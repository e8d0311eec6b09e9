"""Prints the table of docs/settings.md from the declarations."""

from remorapy.settings import DECLARED, default_text


def table():
    lines = ["| key | flag | variable | what | default |", "|---|---|---|---|---|"]
    for name, setting in DECLARED.items():
        flag = f"`{setting.flags.replace(' --', ', --')}`" * bool(setting.flags)
        variables = ", ".join(f"`{variable}`" for variable in setting.variables.split())
        lines.append(
            f"| `{name}` | {flag} | {variables} | {setting.help} | {default_text(setting)} |"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
