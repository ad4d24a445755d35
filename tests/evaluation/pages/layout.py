"""Layout assertions for a report page in Chromium."""

# Returns the tokens whose characters lie on more than one line. A token may wrap only at an explicit <wbr>.
FIND_BROKEN_TOKENS = r"""
const broken = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
while (walker.nextNode()) {
  const node = walker.currentNode;
  if (node.parentElement.closest("svg")) continue;
  for (const match of node.data.matchAll(/\S+/g)) {
    const range = document.createRange();
    range.setStart(node, match.index);
    range.setEnd(node, match.index + match[0].length);
    if (new Set([...range.getClientRects()].map(rect => Math.round(rect.bottom))).size > 1) broken.push(match[0]);
  }
}
return broken;
"""
FIND_OVERFLOWING_ELEMENTS = """
return [...document.querySelectorAll("h1, p, .table, td, .label, .legend, .bar")]
  .filter(element => element.scrollWidth > element.clientWidth).map(element => element.innerText);
"""


def assert_phone_layout(browser, path):
    """Assert that at 390 px no number or word is broken across lines, and nothing scrolls horizontally."""
    browser.emulate_device("phone")
    browser.driver.get(path.as_uri())
    browser.check_layout(path.stem)
    assert browser.driver.execute_script(FIND_BROKEN_TOKENS) == []
    assert browser.driver.execute_script(FIND_OVERFLOWING_ELEMENTS) == []
