# What common programs do to their arguments. A program that is not here may do anything to each.
#
# takes:        what its operands are: the `first` few, the `rest`, the `last` of two or more, and its `input`; and
#               what else it `does`, unless a change says that it `onlyReads`
# options:      those that take a value, by what the value is
# with:         what changes in `takes` when one of these options or operands is given
# same:         options that mean the same, for a Deny or an Ask
# wholeWords:   `-name` is one option, not four
# optionsFirst: options end at the first operand
# addsInput:    the command that it runs gets more arguments from its input
# dashOptional: its first word is options, even with no dash
# examples:     tested: each line is read as these actions, and as running itself
#
# An argument is one of:
#   text, any (perhaps a path), read, write, delete, edit, source, moved, destination, glob (of files to search), url
#   optional    text that is an option's value only after `=`
#   printed     text that it prints
#   name        something that it changes, and that is no file
#   pair        two texts; `method`: HTTP's; `setting`: git's `name=value`, which may name a command
#   module      it and the remaining words are a command that runs inside the program
#   output      a file that is written as by a redirection, and so needs an Allow of its own
#   revision    a path, or `REVISION:path`
#   upload      data to send, or `@path`
#   operand     dd's `if=` and `of=`
#   variable    `NAME=value`
#   directory   where the program works; `enter`: where the shell goes
#   code        a program in another language, whose words may be paths; `sed`: a script for sed
#   patch       a patch's text
#   shell       a command line; `line`: all the remaining words, as one
#   command     the remaining words are a command; `exec`: up to `;`
#   subcommand  the rest is read by the entry `PROGRAM SUBCOMMAND`
#   unknown     it says what to do in a way that we can't follow, so the command is unreadable

# Text
- names: [echo]
  takes: {rest: printed}
  examples: {"echo .env >> .gitignore": [write .gitignore]}
- names: [":", "true", "false", pwd, sleep, seq, basename, dirname, tr, which, type, whoami, id, uname, expr,
          printenv, exit, return, set, shift, "yes", nproc, wait, ps, kill, pkill, pgrep]
  takes: {rest: text}
  examples: {"basename a/.env": []}
- names: [printf]
  takes: {rest: printed}
  options: {unknown: -v}
  optionsFirst: true
  examples: {"printf '%s' .env": [], "printf -v PATH /tmp": ["unreadable it does what its input says"]}
- names: [test, "[", "[["]
  takes: {rest: text}
  options: {unknown: -v -R}
  wholeWords: true
  examples: {"test -f .env": []}
- names: [date]
  takes: {rest: text}
  options: {text: -d --date, read: -f --file -r --reference}
  with: {-s --set: {does: [write]}}
  examples: {"date -f .env": [read .env]}
- names: [export, declare, typeset, local, readonly, unset, read, mapfile, readarray, getopts]
  takes: {rest: variable}
  options: {shell: -C}
  with: {-i -n: {input: unknown}}
  examples: {"export A=1": [], "read 'a[$(x)]'": ["unreadable code"]}
- names: [alias, let, hash, enable, popd, shopt, fc, bind, complete, compgen]
  takes: {rest: code, input: unknown}
  examples: {popd: ["unreadable it does what its input says"]}

# Reading
- names: [cat, tac, nl, wc, less, more, base64, base32, od, hexdump, strings, cmp, comm, paste, join, rev, fold, fmt,
          column, expand, md5sum, sha1sum, sha256sum, sha512sum, cksum, zcat, bat, stat, du, df,
          readlink, realpath, pr]
  takes: {rest: read}
  options: {text: --format --printf --max-depth --exclude, unknown: --files0-from}
  examples: {"cat -n a b": [read a, read b], "wc -l < a": [read a]}
- names: [ls]
  takes: {rest: read}
  options: {text: -I --ignore --hide --format}
  examples: {"ls --ignore .env": [], "ls -lI '*.pem' a": [read a]}
- names: [head, tail]
  takes: {rest: read}
  options: {text: -n -c --lines --bytes}
  examples: {"head -n 5 a": [read a], "tail -5 a": [read a]}
- names: [cut]
  takes: {rest: read}
  options: {text: -d -f -c -b --delimiter --fields}
  examples: {"cut -d / -f 2 a": [read a]}
- names: [file]
  takes: {rest: read}
  options: {unknown: -f --files-from}
  with: {-C --compile: {does: [write]}}
  examples: {"file a": [read a]}
- names: [tree]
  takes: {rest: read}
  options: {text: -L -I, glob: -P, output: -o}
  with: {-R: {does: [write]}}
  examples: {"tree -L 2 -o out src": [read src, write out]}
- names: [diff]
  takes: {rest: read}
  options: {text: -x --exclude -I -U -L --label, read: --from-file --to-file}
  examples: {"diff -u a b": [read a, read b]}
- names: [sort]
  takes: {rest: read}
  options: {text: -k -t -S --key --field-separator, output: -o --output -T --temporary-directory,
            shell: --compress-program, unknown: --files0-from}
  examples: {"sort -t / -k2 -o b a": [read a, write b]}
- names: [uniq, xxd]
  takes: {first: [read], rest: output}
  options: {text: -f -s -w -l}
  examples: {"uniq -c a b": [read a, write b]}
- names: [grep, egrep, fgrep, zgrep]
  takes: {first: [text], rest: read}
  options: {text: -e --regexp -m -A -B -C -d -D --max-count --exclude --exclude-dir --label --context
              --after-context --before-context --binary-files, glob: --include,
            read: -f --file --exclude-from}
  with: {-e --regexp -f --file: {first: []}}
  examples: {"grep -rn /api/v1 src": [read src], "grep -e .env -- a": [read a], "grep x .env -e y": [read x, read .env]}
- names: [rg, ag]
  takes: {first: [text], rest: read}
  options: {text: -e --regexp -m -A -B -C -t -T -r -j -M --type --type-not --replace --max-count --max-depth --context
              --after-context --before-context --max-columns --max-filesize --threads --encoding --sort --color,
            revision: --type-add, glob: -g --glob --iglob, read: -f --file --ignore-file, shell: --pre --hostname-bin}
  with: {-e --regexp -f --file --files: {first: []}}
  examples: {"rg -n -t py .env src": [read src], "rg --files src": [read src], "rg --pre ./x y": [run ./x]}
- names: [find]
  takes: {rest: read}
  options: {text: -type -maxdepth -mindepth -mtime -mmin -size -perm -user -group -regex -iregex -printf,
            glob: -name -iname -path -ipath, output: -fprint -fprint0 -fprintf -fls, exec: -exec -execdir -ok -okdir,
            unknown: -files0-from}
  with: {-delete: {rest: delete, does: [delete]}}
  wholeWords: true
  examples:
    "find src -name '*.py'": [read src]
    "find src -delete": [delete src]
    "find . -exec rm {} ';'": [read ., "unreadable it does what its input says", "run rm {}"]
- names: [jq, yq]
  takes: {first: [text], rest: read}
  options: {read: -f --from-file, pair: --arg --argjson, text: --indent}
  with: {-f --from-file: {first: []}, -i --inplace: {rest: edit}, --rawfile --slurpfile: {first: []}}
  examples: {"jq --arg k /x .env a.json": [read a.json]}
- names: [awk, gawk, mawk]
  takes: {first: [code], rest: read}
  options: {text: -F -v, read: -f --file}
  with: {-f --file: {first: []}, -i: {rest: edit}}
  examples: {"awk -F / '{print $1}' a": [read a]}

# Writing
- names: [sed, gsed]
  takes: {first: [sed], rest: read}
  options: {sed: -e --expression, text: -l, unknown: -f --file}
  with: {-e --expression -f --file: {first: []}, -i --in-place: {rest: edit}}
  same: [-i --in-place]
  examples:
    "sed -n '1,20p' a": [read a]
    "sed -i.bak -e 's|/api/v1|/api/v2|g' a": [read+write a]
    "sed 's/a/b/w out' a": [read a, "unreadable code"]
    "sed '1e id' a": [read a, "unreadable code"]
- names: [tee]
  takes: {rest: write}
  examples: {"tee -a a -": [write a, write -]}
- names: [touch, mkdir, mkfifo]
  takes: {rest: write}
  options: {text: -d -t -m --date --mode, read: -r --reference}
  examples: {"mkdir -p -m 700 a/b": [write a/b]}
- names: [truncate]
  takes: {rest: write, does: [delete]}
  options: {text: -s --size, read: -r --reference}
  examples: {"truncate -s 0 a": [write a]}
- names: [chmod, chown, chgrp]
  takes: {rest: write, first: [any]}
  same: [-R --recursive]
  with: {--reference -w -x -r: {first: []}}
  examples: {"chmod +x a": [write a]}
- names: [cp, install, ln, scp, rsync]
  takes: {rest: source, last: destination, does: [write]}
  options: {destination: -t --target-directory, text: --suffix --exclude --mode, shell: --rsh, unknown: --files-from}
  with: {-t --target-directory: {last: source}, --del* --remove-source-files: {does: [delete]}}
  same: [-r -R --recursive, -f --force]
  examples: {"cp -r a b c": [read a, read b, write c], "cp -t c a b": [write c, read a, read b]}
- names: [mv, git mv]
  takes: {rest: moved, last: destination}
  options: {destination: -t --target-directory, text: -S --suffix}
  with: {-t --target-directory: {last: moved}}
  same: [-f --force]
  examples: {"mv a b": [read+write a, write b]}
- names: [rm, rmdir, unlink, shred, git rm]
  takes: {rest: delete, does: [delete]}
  same: [-r -R --recursive, -f --force]
  examples: {"rm -rf a -- -b": [delete a, delete -b]}
- names: [dd]
  takes: {rest: operand}
  examples: {"dd if=a of=b bs=1M": [read a, write b]}
- names: [tar]
  takes: {rest: read}
  dashOptional: true
  options: {any: -f --file -C --directory, text: --exclude, shell: -I --use-compress-program --to-command,
            unknown: -T --files-from --checkpoint-action}
  with: {-c --create -x --extract -r --append -u --update: {does: [write]}, --remove-files: {does: [delete]}}
  examples: {"tar -czf a.tgz src": [read src], "tar xzf a.tgz": []}
- names: [gzip, gunzip, bzip2, xz, zstd, zip, unzip]
  takes: {rest: edit}
  with: {-c --stdout -l -t: {rest: read}}
  examples: {"gzip a": [read+write a], "gzip -c a": [read a]}
- names: [patch]
  takes: {first: [write], rest: unknown, input: patch, does: [write]}
  options: {text: -p --strip, directory: -d --directory, unknown: -i --input, output: -o --output -r --reject-file}
  examples: {"patch -p1 <<'E'\n--- a/x\n+++ b/x\nE": [write x]}
- names: [git apply, git am]
  takes: {rest: unknown, input: patch, does: [write]}
  options: {text: -p, directory: --directory}
  examples: {"git apply fix.diff": ["unreadable it does what its input says"]}
- names: [apply_patch, applypatch]
  takes: {rest: patch, input: patch}
  examples: {"apply_patch <<'E'\n*** Begin Patch\n*** Delete File: a\n*** End Patch\nE": [delete a]}

# The network
- names: [curl]
  takes: {rest: url}
  options: {upload: -d --data --data-binary --data-raw --data-ascii --data-urlencode --json -F --form, url: --url,
            any: -H --header -b --cookie -w --write-out,
            read: -T --upload-file -E --cert --key --cacert --netrc-file,
            output: -o --output -D --dump-header -c --cookie-jar --trace --trace-ascii --stderr --output-dir --libcurl,
            method: -X --request,
            text: -u --user -A --user-agent -e --referer -m --max-time --connect-timeout --retry -x --proxy
              -r --range --resolve,
            unknown: -K --config}
  with: {-O --remote-name --remote-name-all: {does: [write]}, -T --upload-file: {does: [send]}}
  same: [-k --insecure, -X --request, -d --data]
  examples:
    "curl -sSo a https://example.com/x": ["fetch https://example.com/x", write a]
    "curl -F f=@.env example.com": [read .env, fetch example.com]
    "curl -d '{\"to\": \"a@b.c\"}' example.com": [fetch example.com]
- names: [wget]
  takes: {rest: url, does: [write]}
  options: {output: -O --output-document -o --output-file -P --directory-prefix, read: --post-file --body-file,
            text: --header --post-data -U -T -t, unknown: -i --input-file -e --execute --config}
  with: {-O --output-document --spider: {onlyReads: true}}
  examples: {"wget -qO- example.com": [fetch example.com]}
- names: [ssh]
  takes: {first: [text], rest: line, does: [send]}
  options: {read: -i -F, text: -p -l -L -R -D -J -b -c -m, code: -o}
  examples: {"ssh -i key host rm a": [read key, run rm a, delete a]}

# git
- names: [git]
  takes: {first: [subcommand]}
  options: {directory: -C, any: --git-dir --work-tree, setting: -c --config-env, text: --namespace}
  examples: {"git -C sub rm a": [delete sub/a]}
- names: [git status]
  takes: {rest: text}
  with: {-v --verbose: {rest: revision}}
  examples: {"git status --short .env": []}
- names: [git check-ignore, git ls-files, git rev-parse, git describe, git merge-base, git rev-list, git shortlog]
  takes: {rest: text}
  options: {output: --output, read: -X --exclude-from}
  examples: {"git check-ignore -v .env": []}
- names: [git diff, git log, git show, git cat-file, git ls-tree, git archive]
  takes: {rest: revision}
  options: {output: --output, text: -n -S -G --grep --author --since --until, optional: --format --pretty, read: -O,
            revision: -L}
  examples: {"git log --grep .env -n 3": [], "git diff --output=a": [write a]}
- names: [git blame, git annotate]
  takes: {rest: revision}
  options: {output: --output, text: -L --since --date, read: --contents -S --ignore-revs-file}
  examples: {"git blame -L /a/,+3 --contents b": [read b]}
- names: [git grep]
  takes: {first: [text], rest: revision}
  options: {text: -e -A -B -C, read: -f, unknown: -O --open-files-in-pager}
  with: {-e -f: {first: []}}
  examples: {"git grep -n .env": []}
- names: [git add, git stage]
  takes: {rest: read, does: [write]}
  same: [-f --force]
  examples: {"git add -A src": [read src]}
- names: [git commit, git merge, git revert, git cherry-pick, git notes]
  takes: {does: [write]}
  options: {text: -m --message --author --date, read: -F --file}
  same: [-n --no-verify]
  examples: {"git commit -am 'ignore .env'": []}
- names: [git checkout, git switch, git restore, git reset, git pull, git fetch, git clone, git init,
          git gc, git update-ref, git filter-branch]
  takes: {rest: revision, does: [write]}
  options: {text: -b -B -m --branch --depth, shell: --upload-pack}
  with: {--hard -f --force: {does: [delete]}}
  same: [-f --force]
  examples: {"git reset --hard": []}
- names: [git stash, git worktree, git submodule]
  takes: {rest: revision, does: [write]}
  options: {text: -m -b}
  with: {list show status: {onlyReads: true}, drop clear remove prune deinit: {does: [delete]}, foreach: {rest: line}}
  examples: {"git submodule foreach 'rm a'": [run rm a, delete a]}
- names: [git bisect]
  takes: {rest: text, does: [write]}
  with: {run: {rest: command}}
  examples: {"git bisect run rm a": [run rm a, delete a]}
- names: [git rebase]
  takes: {rest: text, does: [write]}
  options: {shell: -x --exec}
  examples: {"git rebase -x 'rm a' main": [run rm a, delete a]}
- names: [git clean]
  takes: {rest: delete, does: [delete]}
  options: {text: -e --exclude}
  same: [-f --force]
  examples: {"git clean -fd a": [delete a]}
- names: [git branch, git tag]
  takes: {rest: name}
  options: {text: -m --message --contains --merged --no-merged --points-at --sort --format, read: -F --file}
  with: {-l --list: {rest: text}, -d -D --delete: {does: [delete]}, -m -M -u --set-upstream-to: {does: [write]}}
  same: [-d -D --delete]
  examples: {"git branch -D old": []}
- names: [git remote]
  takes: {rest: text}
  with: {add rename set-* update: {does: [write]}, remove rm prune: {does: [delete]}}
  examples: {"git remote -v": []}
- names: [git config]
  takes: {rest: code, does: [write]}
  options: {edit: -f --file}
  with: {--get* get -l --list list: {onlyReads: true}}
  examples: {"git config -f a x y": [read+write a]}
- names: [git push]
  takes: {rest: text, does: [write, send]}
  options: {shell: --receive-pack --exec}
  with: {"-f --force --force-with-lease -d --delete --mirror --prune +* :*": {does: [delete]}}
  same: [-f --force --force-with-lease --mirror +, -d --delete]
  examples: {"git push --force origin main": []}

# Shells and interpreters
- names: [cd, pushd]
  takes: {rest: enter, input: enter}
  examples: {"cd sub && cat a": [run cat a, read sub/a], "cd sub; cat a": [run cat a, read a, read sub/a]}
- names: [source, "."]
  takes: {first: [read], input: shell}
  optionsFirst: true
  examples: {"source a": [read a], ". /dev/stdin <<< 'rm a'": [run rm a, delete a]}
- names: [sh, bash, zsh, dash, ksh, ash, fish]
  takes: {first: [read], input: shell}
  options: {text: -o -O, read: --rcfile --init-file}
  with: {-c: {first: [shell]}, -s: {first: [], input: shell}, --version --help -n: {input: text}}
  optionsFirst: true
  examples:
    "bash -euo pipefail -c 'rm a'": [run rm a, delete a]
    "sh build.sh -c": [read build.sh]
    "sh <<< 'rm a'": [run rm a, delete a]
    "sh": ["unreadable it does what its input says"]
- names: [python, node, nodejs, php, lua, Rscript, pwsh, powershell]
  takes: {input: code}
  options: {code: -c -e -p -r --eval --print, text: -W -X, module: -m}
  optionsFirst: true
  examples: {"python3 -m pytest -q": [run pytest -q]}
- names: [perl, ruby]
  takes: {input: code}
  options: {code: -e -E}
  with: {-i: {rest: edit}}
  examples: {"perl -i -pe s/a/b/ a": [read+write a]}
- names: [eval, watch]
  takes: {rest: line}
  options: {text: -n --interval}
  examples: {"eval rm a": [run rm a, delete a]}
- names: [trap]
  takes: {first: [shell], rest: text}
  examples: {"trap 'rm a' EXIT": [run rm a, delete a]}
- names: [su, runuser, script]
  takes: {rest: text}
  options: {shell: -c --command}
  examples: {"su root -c 'rm a'": [run rm a, delete a]}

# Wrappers
- names: [nohup, setsid, builtin, busybox, unbuffer, caffeinate, chronic, fakeroot, corepack, xvfb-run]
  takes: {rest: command}
  examples: {"nohup rm a": [run rm a, delete a]}
- names: [command]
  takes: {rest: command}
  with: {-v -V: {rest: text}}
  examples: {"command -p rm a": [run rm a, delete a], "command -v rm": []}
- names: [exec]
  takes: {rest: command}
  options: {text: -a}
  examples: {"exec -a x rm a": [run rm a, delete a]}
- names: [sudo, doas]
  takes: {rest: command}
  options: {text: -u -g -h -p -r -t -C -T -U -R --user --group --host --prompt --role --type --close-from --other-user
              --command-timeout --chroot, directory: -D --chdir}
  with: {-s -i --shell --login: {rest: line}, -e --edit: {rest: edit}}
  examples: {"sudo -u root A=1 rm a": [run A=1 rm a, delete a]}
- names: [env]
  takes: {rest: command}
  options: {text: -u --unset -a --argv0, directory: -C --chdir, shell: -S --split-string}
  with: {-S --split-string: {input: unknown}}
  examples: {"env -i -C sub A=1 rm a": [run A=1 rm a, delete sub/a]}
- names: [timeout]
  takes: {first: [text], rest: command}
  options: {text: -s -k --signal --kill-after}
  examples: {"timeout -s KILL 5 rm a": [run rm a, delete a]}
- names: [nice, ionice, stdbuf]
  takes: {rest: command}
  options: {text: -n -c -i -o -e --adjustment --class --classdata --input --output --error}
  examples: {"nice -n 5 rm a": [run rm a, delete a]}
- names: [time, strace, ltrace]
  takes: {rest: command}
  options: {text: -e -s -E -u --format, output: -o --output}
  examples: {"strace -o log rm a": [write log, run rm a, delete a]}
- names: [taskset, chrt, chroot]
  takes: {first: [text], rest: command}
  examples: {"taskset -c 0 rm a": [run rm a, delete a]}
- names: [flock]
  takes: {first: [write], rest: command}
  options: {text: -w -E --timeout, shell: -c --command}
  examples: {"flock lock rm a": [write lock, run rm a, delete a]}
- names: [unshare, nsenter]
  takes: {rest: command}
  options: {text: -t --target -S -G}
  examples: {"unshare -rn rm a": [run rm a, delete a]}
- names: [xargs, parallel]
  takes: {rest: command}
  options: {text: -I -n -P -L -d -s -E -j --max-args --max-procs --max-chars --delimiter, read: -a --arg-file}
  addsInput: true
  examples: {"xargs -n 1 rm": ["unreadable it does what its input says", run rm]}
- names: [npx, bunx, uvx, uv run, poetry run, pipenv run, bundle exec, npm exec, npm x, pnpm exec, pnpm dlx,
          yarn exec, yarn dlx, conda run, mamba run, micromamba run, pdm run, hatch run, mise exec, pipx run]
  takes: {rest: command}
  options: {text: -p -n --name --package --with --from --python --extra --group, shell: -c --call, read: --env-file,
            directory: --directory}
  examples: {"uv run --with x rm a": [run rm a, delete a]}

- names: [direnv exec]
  takes: {first: [text], rest: command}
  examples: {"direnv exec . rm a": [run rm a, delete a]}
- names: [tmux]
  takes: {first: [text], rest: line}
  options: {text: -s -t -n -c -L -S}
  examples: {"tmux new -d 'rm a'": [run rm a, delete a]}

# Package managers
- names: [npm, pnpm, yarn, uv, pip, poetry, pipenv, bundle, cargo, go, uv pip, conda, mamba, micromamba, pdm, hatch,
          mise, pipx, direnv]
  takes: {first: [subcommand]}
  options: {directory: --prefix -C --directory}
  examples: {"npm test": []}
- names: [go test, go run, go build, go vet]
  options: {shell: -exec -toolexec -vettool, output: -o -coverprofile, text: -run -bench -skip -tags}
  wholeWords: true
  examples:
    "go test -run /a -exec 'rm a' ./...": [run rm a, delete a]
    "go test --coverprofile=a": [write a]
- names: [pytest]
  options: {text: -k -m, output: --junitxml --junit-xml --basetemp --log-file}
  examples: {"pytest -k /a --junitxml=b": [write b]}
- names: [npm install, uv pip install, npm i, npm ci, pnpm install, pnpm add, yarn add, yarn install, pip install, uv add, uv sync,
          poetry add, poetry install, cargo add, cargo install]
  takes: {does: [write]}
  examples: {"npm install left-pad": []}
- names: [npm uninstall, npm rm, npm remove, uv pip uninstall, pnpm remove, yarn remove, pip uninstall, uv remove, cargo clean]
  takes: {does: [delete]}
  examples: {"pip uninstall x": []}
- names: [npm publish, pnpm publish, yarn publish, uv publish, poetry publish, cargo publish]
  takes: {does: [send]}
  examples: {"npm publish": []}
