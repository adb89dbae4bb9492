"""Prints how many faults were injected."""


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", [])
    total = sum(count for report in reports for _, count in report.user_properties)
    terminalreporter.write_line(f"{total} faults injected")
