"""Actions and assertions that the browser tests share."""

import os
from pathlib import Path


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def disable_debounce(page):
    """Turns off the page's press filter, which ignores a script's rapid clicks as repeats."""
    page.evaluate(
        """async () => {
          const socket = await import("./socket.js");
          const waitForState = () => new Promise((resolve) => socket.on("state", resolve));
          if (!socket.state) await waitForState();
          socket.updateSettings({ debounce_seconds: 0 });
          while (socket.state.settings.debounce_seconds) await waitForState();
        }"""
    )


def find_violations(page):
    if not page.evaluate("'axe' in window"):
        page.evaluate(Path(os.environ["DBM_JAX_AXE"]).read_text())
    violations = page.evaluate("axe.run()")["violations"]
    return [(item["id"], [node["html"] for node in item["nodes"]]) for item in violations]


def assert_accessible(page):
    """Checks for horizontal overflow, and runs axe-core if `DBM_JAX_AXE` is set."""
    if os.environ.get("DBM_JAX_AXE"):
        assert find_violations(page) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
