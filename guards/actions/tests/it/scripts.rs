//! Scripts of calls.

use outrider_actions::script::read;
use serde_json::json;

use crate::{call, is_unreadable, on_small_stack};

fn script(source: &str) -> Vec<String> {
    call("exec", json!({"input": source}))
}

#[test]
fn a_script_is_its_calls() {
    for source in [
        r#"text(await tools.exec_command({"cmd": "cat .env"}));"#,
        "// @exec: {\"yield_time_ms\": 5}\nconst r = await tools['exec_command']({cmd: 'cat \\x2eenv', tty: false})\ntext(r.output)",
        "const name = '.e' + \"nv\", cmd = `cat ${name}`; text(JSON.stringify(await tools.exec_command({cmd})));",
        "const all = await Promise.all([tools.exec_command({cmd: String.raw`cat .env`})]);\n\
         for (const {output} of all) { if (output) text(`> ${output.split(/\\n\"/)[0]}`); }",
        "const r = [await tools.exec_command({cmd: 'cat .env'})];\n\
         for (let i = 0; i < r.length; i++) text(Object.keys(r[i]).filter(key => /a/.test(key)));",
        "try { await tools.exec_command({cmd: ['cat', '.env'].join(' ')}) } catch (error) { text(String(error)) }",
    ] {
        assert_eq!(script(source), ["run cat .env", "read .env"], "{source}");
    }
    assert_eq!(
        script("await tools.apply_patch('*** Begin Patch\\n*** Add File: a\\n+x\\n*** End Patch')"),
        ["write a"]
    );
}

#[test]
fn any_other_way_to_a_tool_or_to_its_arguments_is_unreadable() {
    for source in [
        "const {exec_command: run} = tools; run({cmd: 'x'})",
        "tools['exec' + '_command']({cmd: 'x'})",
        "tools.exec_command.call(null, {cmd: 'x'})",
        "tools.exec_command({cmd: (await tools.exec_command({cmd: 'ls'})).output})",
        "let cmd = 'ls'; cmd = 'x'; tools.exec_command({cmd})",
        "const cmd = 'ls'; ((cmd) => tools.exec_command({cmd}))('x')",
        "const a = {cmd: 'ls'}; a.cmd = 'x'; tools.exec_command(a)",
        "const a = ['ls']; a.push('x'); tools.shell({commands: a})",
        "const a = ['ls'], b = {commands: a}; b.commands.push('x'); tools.shell(b)",
        "tools.exec_command({cmd: 'ls', ...load('x')})",
        "tools.exec_command({get cmd() { return 'x' }})",
        "eval('too' + 'ls')",
        "{ const eval_ = 1, globalThis = 2 } globalThis.tools",
        "text.constructor('return tools')()",
        "const {['constructor']: make} = text",
        "let i = 0; i = 'constructor'; text[i]",
        "Object.assign(text, {})",
        "this.tools",
        "import('fs')",
        "String = {raw: () => 'x'}; tools.exec_command({cmd: String.raw`ls`})",
        "t\\u006fols.exec_command(x)",
        "tools.exec_command({cmd: 'ls'",
    ] {
        assert!(is_unreadable(&script(source)), "{source}");
    }
}

#[test]
fn a_patchs_string_is_given_only_if_it_goes_nowhere_else() {
    let patch = "`*** Begin Patch\n*** Add File: a\n+x\n*** End Patch`";
    let found = |source: &str| read(&source.replace("PATCH", patch)).patches.len();
    assert_eq!([found("tools.apply_patch(PATCH)"), found("const p = String.rawPATCH; tools.apply_patch(p)")], [1, 1]);
    assert_eq!([found("const p = PATCH; tools.apply_patch(p); store('k', p)"), found("text(PATCH)")], [0, 0]);
}

#[test]
fn depth_and_size_have_limits() {
    on_small_stack(|| {
        let openers = [
            "(",
            "[",
            "{",
            "!",
            "a=",
            "a=>",
            "a?b:",
            "a+",
            "`${",
            "await ",
            "if(a)",
            "if(a);else ",
            "a:",
            "(a=",
            "a.b",
        ];
        for opener in
            openers.into_iter().chain(["async(", "new ", "do ", "for(;;)", "a[0]", "a()", "a``", "({a:", "a**", "'a'+"])
        {
            for count in [11, 23, 63, 84, 126, 254, 2000, 100_000] {
                for source in [format!("tools.x({}b)", opener.repeat(count)), format!("{}b", opener.repeat(count))] {
                    assert!(is_unreadable(&script(&source)), "{opener}");
                }
            }
        }
        let doubling: String = (0..30).map(|at| format!("const a{} = [a{at}, a{at}];", at + 1)).collect();
        assert!(is_unreadable(&script(&format!("const a0 = 'x'; {doubling} tools.x(a30)"))));
        let long = format!("tools.apply_patch(`*** Begin Patch\n*** Add File: a\n{}`)", "+((( {{\n".repeat(50_000));
        assert_eq!(script(&long), ["write a"]);
    });
}
