"""`outrider test`, as a team runs it before a policy ships."""

import pytest

from harness.programs import GUARDS, ROOT, binary, run

EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
CASES = f"""\
policies: ["{ROOT}/examples/coding-agent.yaml"]
cases:
  - name: Zoë's listing
    call: {{tool: Bash, arguments: {{command: ls}}}}
    expect: {{verdict: Allow}}
  - name: keys
    call: {{tool: Read, arguments: {{file_path: /workspace/.env}}}}
    expect: {{verdict: Block, rule: keys}}
"""


@pytest.fixture
def check(tmp_path):
    def check(content, *options):
        (path := tmp_path / "cases.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return run(binary("outrider"), "test", *options, path, check=False)

    return check


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_passes_its_cases(example):
    result = run(binary("outrider"), "test", "--builtin-guards", GUARDS, ROOT / "examples/cases" / example.name)
    assert result.stdout.endswith(" passed, 0 failed\n")


def test_each_difference_is_shown_with_its_line(check):
    result = check(CASES.replace("command: ls", "command: rm a").replace("rule: keys", "rule: workspace"))
    assert result.returncode == 1 and result.stdout.endswith("0 passed, 2 failed\n")
    assert "cases.yaml:3: Zoë's listing\n  expected Allow\n  got      Ask by default-ask" in result.stdout
    assert "cases.yaml:6: keys\n  expected Block by workspace\n  got      Block by keys" in result.stdout


def test_the_flag_puts_another_policy_under_the_same_cases(check):
    assert "1 passed, 1 failed" in check(CASES, "--policy", ROOT / "examples/cluster-baseline.yaml").stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same_result(encoding, check):
    assert check(CASES.replace("\n", "\r\n").encode(encoding)).stdout == "2 passed, 0 failed\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("expect: {verdict: Allow}", "expcet: {verdict: Allow}", 'did you mean "expect"'),
        ("verdict: Block", "verdict: Blok", "cases.yaml:8: cases[1].expect.verdict"),
        ("verdict: Allow", "verdict: Allow, rule: looking", "leave it out for Allow"),
        ("  - name: keys\n", "  - name: keys\n    text: a\n", "exactly one of request, call and text"),
        ("call: {tool: Bash, arguments: {command: ls}}", "request: {url: example.com}", "write the whole URL"),
        ("coding-agent.yaml", "absent.yaml", "absent.yaml"),
        ("    expect: {verdict: Allow}", "\texpect: {verdict: Allow}", "indented with a tab"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_is_no_pass(old, new, message, check):
    result = check(CASES.replace(old, new))
    assert result.returncode == 2 and message in result.stderr, result.stderr
