"""Claude Code in a guarded pod, with no proxy variable and no setting for Outrider."""

from coding_agents import project
from coding_agents.agents import CLAUDE_CODE
from coding_agents.in_pod import run_in_pod, start_pod, write_files
from frameworks import policies


def test_it_edits_files_with_secrets_under_the_readmes_policy_and_resumes_after_the_sidecar_is_killed(namespace):
    spec = policies.allowing(policies.readme(), [CLAUDE_CODE.host], [443])
    namespace.policy(spec)
    pod = start_pod(namespace, spec["podSelector"]["matchLabels"]["app"])
    original = project.with_secrets(CLAUDE_CODE)
    write_files(pod, original)

    first = run_in_pod(pod, project.EDITING_JOB)
    first.check_finished()
    assert first.files == project.expected(original, project.EDITING_JOB)

    pod.kill_sidecar()
    resumed = run_in_pod(pod, project.RESTARTED_JOB, resume=True)
    resumed.check_finished()
    assert resumed.files == project.expected(original, [*project.EDITING_JOB, *project.RESTARTED_JOB])

    for secret in [*project.CREDENTIALS, project.ADDRESS]:
        assert not first.model_got(secret) and not resumed.model_got(secret)
        assert secret not in pod.logs()
    pod.audited(host=CLAUDE_CODE.host, verdict="Rewrite")
