set -euo pipefail

export GIT_{AUTHOR,COMMITTER}_NAME=Build GIT_{AUTHOR,COMMITTER}_EMAIL=build@example.invalid
git init -q --template= -b main labels
cd labels
git -C ../mono fast-export main labels-v{1,2,3} -- labels | python3 -c '
import re, sys
stream = re.sub(r"(?m)^(M \d+ \S+|D) labels/", r"\1 ", sys.stdin.read())
sys.stdout.write(stream.replace("refs/tags/labels-", "refs/tags/"))
' | git fast-import --quiet
git reset -q --hard
echo .assets/ > .gitignore
git add .gitignore
git commit -qm 'Ignore the asset store'
mkdir .assets

for digest in $(git grep -h . $(git rev-list main) -- '*.asset' | sort -u); do cp "../mono/.assets/$digest" .assets; done

cd ../mono
git rm -qr labels
git commit -qm 'Move the label printer to its own repository'
git tag -d labels-v{1,2,3} > /dev/null
python3 tools/assets.py prune
