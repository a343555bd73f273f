"""Adds up JUnit reports: count_tests.py REPORT.xml..."""

import sys
from xml.etree import ElementTree


def main(paths: list[str]) -> None:
    cases = [case for path in paths for case in ElementTree.parse(path).iter("testcase")]
    marks = [{child.tag for child in case} for case in cases]
    failed = sum(bool(tags & {"failure", "error"}) for tags in marks)
    skipped = sum("skipped" in tags for tags in marks)
    print(f"{len(cases) - failed - skipped} passed, {failed} failed, {skipped} skipped")


if __name__ == "__main__":
    main(sys.argv[1:])
