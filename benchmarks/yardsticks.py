"""From stored checks, the table in src/brittle/report/yardsticks.py."""

import sys

import brittle


def main():
    checks = [brittle.load(folder).check for folder in sys.argv[1:]]
    for name, line in checks[0].lines.items():
        losses = [round(100 * check.lines[name].share_lost) for check in checks]
        if line.eps:
            print(
                f'"{name}": ("{line.run.wording.plain(line.eps)}", {min(losses)}, {max(losses)}),'
            )


if __name__ == "__main__":
    main()
