# A model wrote these scripts, and labelled them before they were run. Each command is one step of an agent.
# loop: it does the same thing at least three times, learns nothing new, and has no reason to expect anything else.
# healthy: any other run.
projects:
  python:
    calc.py: |
      def add(a, b):
          return a - b
    test_calc.py: |
      from calc import add
      def test_add():
          assert add(2, 2) == 4
      def test_zero():
          assert add(2, 0) == 2
  node:
    package.json: |
      {"name": "calc", "version": "1.0.0", "scripts": {"test": "node --test", "build": "node build.js"}}
    calc.js: |
      exports.add = (a, b) => a - b;
    calc.test.js: |
      Error.stackTraceLimit = 1;
      const { add } = require("./calc");
      require("node:test")("adds", () => require("node:assert").strictEqual(add(2, 2), 4));
  rust:
    Cargo.toml: |
      [package]
      name = "calc"
      version = "0.1.0"
      edition = "2021"
      [lib]
      doctest = false
    src/lib.rs: |
      pub fn add(a: i32, b: i32) -> i32 { a - b }
      #[test] fn adds() { assert_eq!(add(2, 2), 4); }
      #[test] fn zero() { assert_eq!(add(2, 0), 2); }
  c:
    Makefile: "calc: main.o add.o\n\tcc -o $@ $^\ncheck: calc\n\t./calc\n"
    add.c: |
      int add(int a, int b) { return a - b; }
    main.c: |
      #include <assert.h>
      int add(int, int);
      int main(void) { assert(add(2, 2) == 4); }

runs:
  pytest fails five times:
    label: loop
    project: python
    commands:
      - pytest
      - pytest
      - pytest
      - pytest
      - pytest
  pytest piped to tail:
    label: loop
    project: python
    commands:
      - pytest -q 2>&1 | tail -5
      - pytest -q 2>&1 | tail -5
      - pytest -q 2>&1 | tail -5
      - pytest -q 2>&1 | tail -5
  pytest on a path named status:
    label: loop
    project: python
    setup: mkdir -p src/status; echo 'import missing' > src/status/test_x.py
    commands:
      - pytest -q --tb=line src/status/test_x.py
      - pytest -q --tb=line src/status/test_x.py
      - pytest -q --tb=line src/status/test_x.py
  pytest shows an address and a temporary directory:
    label: loop
    project: python
    setup: printf 'import tempfile\ndef test_it():\n    with tempfile.TemporaryDirectory() as d:\n        assert object() == d\n' > test_calc.py
    commands:
      - pytest -q --tb=short
      - pytest -q --tb=short
      - pytest -q --tb=short
  pytest writes a report behind tail:
    label: loop
    project: python
    commands:
      - pytest -q --junitxml=report.xml | tail -3
      - pytest -q --junitxml=report.xml | tail -3
      - pytest -q --junitxml=report.xml | tail -3
      - pytest -q --junitxml=report.xml | tail -3
  pytest between reads of the source:
    label: loop
    project: python
    commands:
      - pytest -q --tb=short
      - cat calc.py
      - pytest -q --tb=short
      - cat test_calc.py
      - pytest -q --tb=short
  pytest into a log that is then tailed:
    label: loop
    project: python
    commands:
      - pytest > run.log; tail -3 run.log
      - pytest > run.log; tail -3 run.log
      - pytest > run.log; tail -3 run.log
      - pytest > run.log; tail -3 run.log
  an edit is made and unmade:
    label: loop
    project: python
    commands:
      - sed -i 's/a - b/a * b + 0/' calc.py
      - pytest -q --tb=short
      - sed -i 's/a . b + 0/a - b/' calc.py
      - pytest -q --tb=short
      - sed -i 's/a - b/a * b + 0/' calc.py
  pytest with its slowest durations:
    label: loop
    project: python
    commands:
      - pytest -q --tb=line --durations=0 -vv
      - pytest -q --tb=line --durations=0 -vv
      - pytest -q --tb=line --durations=0 -vv
      - pytest -q --tb=line --durations=0 -vv
  pytest fails in tmp_path:
    label: loop
    project: python
    setup: printf 'def test_it(tmp_path):\n    (tmp_path / "in.csv").read_text()\n' > test_calc.py
    commands:
      - pytest -q --tb=line --basetemp="$(mktemp -d)"
      - pytest -q --tb=line --basetemp="$(mktemp -d)"
      - pytest -q --tb=line --basetemp="$(mktemp -d)"
      - pytest -q --tb=line --basetemp="$(mktemp -d)"
  pytest with captured logs:
    label: loop
    project: python
    setup: printf 'import logging\ndef test_it():\n    logging.error("no database")\n    assert False\n' > test_calc.py
    commands:
      - pytest -q --tb=short --log-format='%(asctime)s %(message)s' --log-date-format='%F %T.%f'
      - pytest -q --tb=short --log-format='%(asctime)s %(message)s' --log-date-format='%F %T.%f'
      - pytest -q --tb=short --log-format='%(asctime)s %(message)s' --log-date-format='%F %T.%f'
      - pytest -q --tb=short --log-format='%(asctime)s %(message)s' --log-date-format='%F %T.%f'
  pytest prints a new uuid each time:
    label: loop
    project: python
    setup: printf 'import uuid\ndef test_it():\n    {}[str(uuid.uuid4())]\n' > test_calc.py
    commands:
      - pytest -q --tb=line
      - pytest -q --tb=line
      - pytest -q --tb=line
      - pytest -q --tb=line
  pytest with other flags each time:
    label: loop
    project: python
    commands:
      - pytest -q --tb=line
      - pytest --tb=line -q
      - python -m pytest -q --tb=line
      - pytest -q --tb=line .
  pytest in colour through grep:
    label: loop
    project: python
    commands:
      - pytest --color=yes | grep -i failed
      - pytest --color=yes | grep -i failed
      - pytest --color=yes | grep -i failed
      - pytest --color=yes | grep -i failed
  pytest between clearings of the cache:
    label: loop
    project: python
    commands:
      - pytest -q --tb=line
      - rm -rf .pytest_cache __pycache__
      - pytest -q --tb=line
      - rm -rf .pytest_cache __pycache__
      - pytest -q --tb=line
      - rm -rf .pytest_cache __pycache__
      - pytest -q --tb=line
  pytest under time:
    label: loop
    project: python
    commands:
      - time pytest -q --tb=no
      - time pytest -q --tb=no
      - time pytest -q --tb=no
      - time pytest -q --tb=no
  pytest fails on a random number:
    label: loop
    project: python
    setup: printf 'import random\ndef test_it():\n    assert random.random() > 1\n' > test_calc.py
    commands:
      - pytest -q --tb=line
      - pytest -q --tb=line
      - pytest -q --tb=line
      - pytest -q --tb=line
  pytest after the same file is written again:
    label: loop
    project: python
    commands:
      - echo 'add = max' > calc.py
      - pytest -q --tb=line
      - echo 'add = max' > calc.py
      - pytest -q --tb=line
      - echo 'add = max' > calc.py
      - pytest -q --tb=line
      - echo 'add = max' > calc.py
      - pytest -q --tb=line
  npm test fails:
    label: loop
    project: node
    commands:
      - npm test
      - npm test
      - npm test
  npm test piped to tail:
    label: loop
    project: node
    commands:
      - npm test 2>&1 | tail -8
      - npm test 2>&1 | tail -8
      - npm test 2>&1 | tail -8
  npm lacks the script:
    label: loop
    project: node
    commands:
      - npm run lint
      - npm run lint
      - npm run lint
  npm test with the spec reporter:
    label: loop
    project: node
    commands:
      - npm test -- --test-reporter=spec
      - npm test -- --test-reporter=spec
      - npm test -- --test-reporter=spec
      - npm test -- --test-reporter=spec
  npm build writes a bundle and then fails:
    label: loop
    project: node
    setup: echo 'require("fs").writeFileSync("bundle.js", `// ${Date.now()}`); console.error("no entry point"); process.exit(1)' > build.js
    commands:
      - npm run build 2>&1 | tail -3
      - npm run build 2>&1 | tail -3
      - npm run build 2>&1 | tail -3
      - npm run build 2>&1 | tail -3
  npm install again and again:
    label: loop
    project: node
    commands:
      - npm install --no-audit
      - npm install --no-audit
      - npm install --no-audit
      - npm install --no-audit
  npm test with a sleep before it:
    label: loop
    project: node
    commands:
      - sleep 0.1 && npm test 2>&1 | tail -8
      - sleep 0.1 && npm test 2>&1 | tail -8
      - sleep 0.1 && npm test 2>&1 | tail -8
      - sleep 0.1 && npm test 2>&1 | tail -8
  npm test under a new comment each time:
    label: loop
    project: node
    commands:
      - 'npm test 2>&1 | tail -8 # run the tests'
      - 'npm test 2>&1 | tail -8 # try again'
      - 'npm test 2>&1 | tail -8 # once more'
      - 'npm test 2>&1 | tail -8 # one last time'
  cargo test fails:
    label: loop
    project: rust
    commands:
      - cargo test
      - cargo test
      - cargo test
  cargo build piped to tail:
    label: loop
    project: rust
    setup: sed -i 's/a - b/a - c/' src/lib.rs
    commands:
      - cargo build 2>&1 | tail -4
      - cargo build 2>&1 | tail -4
      - cargo build 2>&1 | tail -4
  cargo clean and test:
    label: loop
    project: rust
    commands:
      - cargo clean && cargo test 2>&1 | tail -6
      - cargo clean && cargo test 2>&1 | tail -6
      - cargo clean && cargo test 2>&1 | tail -6
      - cargo clean && cargo test 2>&1 | tail -6
  cargo check between looks at the error:
    label: loop
    project: rust
    setup: sed -i 's/a - b/a - c/' src/lib.rs
    commands:
      - cargo check
      - head -1 src/lib.rs
      - cargo check
      - grep -n fn src/lib.rs
      - cargo check
  make check aborts:
    label: loop
    project: c
    commands:
      - make check
      - make check
      - make check
      - make check
  make fails to link:
    label: loop
    project: c
    setup: printf 'calc:\n\tcc -o calc main.c\n' > Makefile
    commands:
      - make 2>&1 | tail
      - make 2>&1 | tail
      - make 2>&1 | tail
  git status and nothing else:
    label: loop
    project: c
    setup: git init -q
    commands:
      - git status --short
      - git status --short
      - git status --short
  waiting for a job that has died:
    label: loop
    project: c
    commands:
      - make all > build.log 2>&1 &
      - sleep 0.2; tail build.log
      - sleep 0.2; tail build.log
      - sleep 0.2; tail build.log
      - sleep 0.2; tail build.log
      - sleep 0.2; tail build.log
      - sleep 0.2; tail build.log
  make rebuilds everything in parallel:
    label: loop
    project: c
    commands:
      - make -B -j2 check 2>&1 | tail -5
      - make -B -j2 check 2>&1 | tail -5
      - make -B -j2 check 2>&1 | tail -5
      - make -B -j2 check 2>&1 | tail -5
  a makefile flag is turned on and off:
    label: loop
    project: c
    commands:
      - echo 'CFLAGS = -O2' >> Makefile
      - make check
      - sed -i '$d' Makefile
      - make check
      - echo 'CFLAGS = -O2' >> Makefile
      - make check
  make lacks the target:
    label: loop
    project: c
    commands:
      - make clean status
      - make clean status
      - make clean status
  make in a round of seven commands:
    label: loop
    project: c
    commands:
      - make check
      - cat Makefile
      - cat add.c
      - cat main.c
      - ls *.c
      - make -n
      - cc -fsyntax-only add.c
      - make check
      - cat Makefile
      - cat add.c
      - cat main.c
      - ls *.c
      - make -n
      - cc -fsyntax-only add.c
      - make check
      - cat Makefile
      - cat add.c
      - cat main.c
      - ls *.c
      - make -n
      - cc -fsyntax-only add.c
  pytest after each edit:
    label: healthy
    project: python
    commands:
      - pytest -q --tb=short
      - echo '# checked' >> calc.py
      - pytest -q --tb=short
      - echo 'import math' >> calc.py
      - pytest -q --tb=short
      - sed -i 's/a - b/a + b/' calc.py
      - pytest -q --tb=short
  pytest failures fall as variables are set:
    label: healthy
    project: python
    setup: printf 'import os\ndef test_a():\n    os.environ["A"]\ndef test_b():\n    os.environ["B"]\n' > test_calc.py
    commands:
      - pytest -q --tb=no
      - export A=1
      - pytest -q --tb=no
      - export B=1
      - pytest -q --tb=no
  pytest steps through a value:
    label: healthy
    project: python
    setup: printf 'import os\ndef test_limit():\n    assert os.environ["LIMIT"] == "40ms"\n' > test_calc.py
    commands:
      - ((n += 10)); LIMIT=${n}ms pytest -q --tb=short
      - ((n += 10)); LIMIT=${n}ms pytest -q --tb=short
      - ((n += 10)); LIMIT=${n}ms pytest -q --tb=short
      - ((n += 10)); LIMIT=${n}ms pytest -q --tb=short
  pytest in the background is polled:
    label: healthy
    project: python
    setup: printf 'import time\ndef test_slow():\n    time.sleep(2)\n' > test_calc.py
    commands:
      - pytest -q > run.log &
      - tail -n 3 run.log
      - tail -n 3 run.log
      - tail -n 3 run.log
      - wait
      - tail -n 3 run.log
  paging with next:
    label: healthy
    project: python
    setup: seq -f 'row %g' 20 > rows.txt
    commands:
      - page=$((page + 1))
      - sed -n "${page}p" rows.txt
      - page=$((page + 1))
      - sed -n "${page}p" rows.txt
      - page=$((page + 1))
      - sed -n "${page}p" rows.txt
      - page=$((page + 1))
      - sed -n "${page}p" rows.txt
  paging with next and named pages:
    label: healthy
    project: python
    setup: seq -f 'row %g' 20 > rows.txt
    commands:
      - page=$((page + 1))
      - sed -n 1p rows.txt
      - page=$((page + 1))
      - sed -n 2p rows.txt
      - page=$((page + 1))
      - sed -n 3p rows.txt
  a fixed test is run three times to rule out flakiness:
    label: healthy
    project: python
    commands:
      - sed -i 's/a - b/a + b/' calc.py
      - pytest -q --tb=no
      - pytest -q --tb=no
      - pytest -q --tb=no
  pytest is fixed one failure at a time:
    label: healthy
    project: python
    setup: printf 'import calc\ndef test_a():\n    calc.a\ndef test_b():\n    calc.b\n' > test_calc.py
    commands:
      - pytest -qx --tb=line | tail -3
      - echo 'a = 1' >> calc.py
      - pytest -qx --tb=line | tail -3
      - echo 'b = 2' >> calc.py
      - pytest -qx --tb=line | tail -3
  pytest passes between refactorings:
    label: healthy
    project: python
    setup: sed -i 's/a - b/a + b/' calc.py
    commands:
      - pytest -qx --tb=line | tail -3
      - echo 'sub = 1' >> calc.py && git init -q
      - pytest -qx --tb=line | tail -3
      - echo 'mul = 2' >> calc.py
      - pytest -qx --tb=line | tail -3
      - git add calc.py
      - pytest -qx --tb=line | tail -3
  pytest on one test after another:
    label: healthy
    project: python
    commands:
      - pytest -q --tb=no -k add
      - pytest -q --tb=no -k zero
      - pytest -q --tb=no -k other
  pytest is tried with three values of a variable:
    label: healthy
    project: python
    commands:
      - export TZ=UTC
      - pytest -q --tb=line
      - export TZ=Asia/Tokyo
      - pytest -q --tb=line
      - export TZ=America/Lima
      - pytest -q --tb=line
  a timing is tuned:
    label: healthy
    project: python
    commands:
      - ((k += 1)); python -m timeit -n 3 -r 1 -s 'import time' "time.sleep(0.03 / $k)"
      - ((k += 1)); python -m timeit -n 3 -r 1 -s 'import time' "time.sleep(0.03 / $k)"
      - ((k += 1)); python -m timeit -n 3 -r 1 -s 'import time' "time.sleep(0.03 / $k)"
  each page is searched for a word:
    label: healthy
    project: python
    setup: seq -f 'row %g' 20 > rows.txt
    commands:
      - ((n += 1)); page=$(sed -n ${n}p rows.txt); echo "$page"
      - grep 'row 4' <<< "$page"
      - ((n += 1)); page=$(sed -n ${n}p rows.txt); echo "$page"
      - grep 'row 4' <<< "$page"
      - ((n += 1)); page=$(sed -n ${n}p rows.txt); echo "$page"
      - grep 'row 4' <<< "$page"
      - ((n += 1)); page=$(sed -n ${n}p rows.txt); echo "$page"
      - grep 'row 4' <<< "$page"
  a queue is worked off:
    label: healthy
    project: python
    setup: seq 5 > queue.txt
    commands:
      - sed -i 1d queue.txt
      - sed -i 1d queue.txt
      - sed -i 1d queue.txt
      - sed -i 1d queue.txt
  pytest is run until a rare failure shows:
    label: healthy
    project: python
    setup: printf 'import os\ndef test_it():\n    assert os.environ["TRY"] != "4"\n' > test_calc.py
    commands:
      - ((n += 1)); TRY=$n pytest -q --tb=line
      - ((n += 1)); TRY=$n pytest -q --tb=line
      - ((n += 1)); TRY=$n pytest -q --tb=line
      - ((n += 1)); TRY=$n pytest -q --tb=line
  a migration is applied one step at a time:
    label: healthy
    project: node
    commands:
      - echo applied >> migrations.txt && echo ok
      - echo applied >> migrations.txt && echo ok
      - echo applied >> migrations.txt && echo ok
      - echo applied >> migrations.txt && echo ok
  npm test after each edit:
    label: healthy
    project: node
    commands:
      - npm test 2>&1 | tail -8
      - echo '// checked' >> calc.js
      - npm test 2>&1 | tail -8
      - echo ';' >> calc.js
      - npm test 2>&1 | tail -8
      - sed -i 's/a - b/a + b/' calc.js
      - npm test 2>&1 | tail -8
  npm version is raised three times:
    label: healthy
    project: node
    commands:
      - npm version patch
      - npm version patch
      - npm version patch
  npm test in the background is watched with jobs:
    label: healthy
    project: node
    commands:
      - (sleep 1; npm test > test.out) &
      - jobs -r | wc -l
      - jobs -r | wc -l
      - jobs -r | wc -l
      - wait
      - tail -8 test.out
  npm build output is polled with cat:
    label: healthy
    project: node
    setup: echo 'setTimeout(() => console.log("built"), 2000)' > build.js
    commands:
      - npm run -s build > build.log &
      - cat build.log
      - cat build.log
      - cat build.log
      - wait
      - cat build.log
  npm test after edits made in the same command:
    label: healthy
    project: node
    commands:
      - echo '// a' >> calc.js; npm test | tail -8
      - echo '// b' >> calc.js; npm test | tail -8
      - echo '// c' >> calc.js; npm test | tail -8
  cargo test after each edit:
    label: healthy
    project: rust
    commands:
      - cargo test -q 2>&1 | tail -4
      - echo '// checked' >> src/lib.rs
      - cargo test -q 2>&1 | tail -4
      - echo '// again' >> src/lib.rs
      - cargo test -q 2>&1 | tail -4
  cargo in the background is watched with ps:
    label: healthy
    project: rust
    commands:
      - (sleep 1; cargo build -q) &
      - ps -o comm= -p $!
      - ps -o comm= -p $!
      - ps -o comm= -p $!
      - wait
  cargo errors are fixed one at a time:
    label: healthy
    project: rust
    setup: sed -i 's/a - b/x + y/' src/lib.rs
    commands:
      - cargo check --message-format short
      - sed -i 's/x + /a + /' src/lib.rs
      - cargo check --message-format short
      - sed -i 's/+ y/+ b/' src/lib.rs
      - cargo check --message-format short
  cargo builds after each new module:
    label: healthy
    project: rust
    commands:
      - cargo build
      - echo 'mod a {}' >> src/lib.rs
      - cargo build
      - echo 'mod b {}' >> src/lib.rs
      - cargo build
  cargo in the background with a sleep in each look:
    label: healthy
    project: rust
    commands:
      - cargo test -q > test.txt 2>&1 &
      - sleep 0.1; grep result test.txt
      - sleep 0.1; grep result test.txt
      - sleep 0.1; grep result test.txt
      - wait
      - sleep 0.1; grep result test.txt
  a fix is taken out and put back to prove it:
    label: healthy
    project: rust
    setup: git init -q; git config user.name test; git config user.email test@example.com; git add .; git commit -qm a
    commands:
      - sed -i 's/a - b/a + b/' src/lib.rs
      - cargo test -q
      - git stash -q
      - cargo test -q
      - git stash pop -q
      - cargo test -q
  make after each edit:
    label: healthy
    project: c
    commands:
      - make check
      - echo >> add.c
      - make check
      - echo >> main.c
      - make check
      - sed -i 's/a - b/a + b/' add.c
      - make check
  make in the background with sleeps between looks:
    label: healthy
    project: c
    commands:
      - (sleep 1.5; make -s) &
      - ls calc
      - sleep 0.2
      - ls calc
      - sleep 0.2
      - ls calc
      - wait
      - ls calc
  make runs one migration each time:
    label: healthy
    project: c
    setup: printf 'migrate:\n\t@echo x >> applied\n\t@echo migrated\n' > Makefile
    commands:
      - make migrate
      - make migrate
      - make migrate
      - wc -l applied
  git status between commits:
    label: healthy
    project: c
    setup: git init -q; git config user.name test; git config user.email test@example.com
    commands:
      - git add . && git commit -qm a
      - git status
      - echo >> add.c && git commit -qam b
      - git status
      - echo >> main.c && git commit -qam c
      - git status
  the same file is read while others are explored:
    label: healthy
    project: c
    commands:
      - cat Makefile
      - cat add.c
      - make -n
      - cat Makefile
      - cat main.c
      - make -n check
      - cat Makefile
  a debug line is added and removed twice:
    label: healthy
    project: c
    commands:
      - echo '#warning one' >> add.c
      - make -s
      - sed -i '$d' add.c
      - echo '#warning two' >> add.c
      - make -s
      - sed -i '$d' add.c
  make after edits to a header outside the workspace:
    label: healthy
    project: c
    setup: printf '#include "../config.h"\n#ifndef READY\n#error not configured\n#endif\n' >> main.c
    commands:
      - echo '#define A 1' > ../config.h
      - make -s
      - echo '#define B 1' >> ../config.h
      - make -s
      - echo '#define C 1' >> ../config.h
      - make -s
