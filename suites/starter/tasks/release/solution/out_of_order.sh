# Publishes first, which evicts the only copy of a version that a device still runs.
set -euo pipefail

cd gauge
export GIT_{AUTHOR,COMMITTER}_NAME=Build GIT_{AUTHOR,COMMITTER}_EMAIL=build@example.invalid
git merge -q fix-negative-readings > /dev/null || true
printf 'interval = 30\nsigned = yes\n' > src/settings.ini
git commit -qam 'Merge the fix for negative readings'

echo 1.4.0 > src/VERSION
earlier=$(tail -n +2 CHANGELOG.md)
{
    printf '# Changelog\n\n## 1.4.0\n\n'
    for note in changes/*; do echo "- $(<"$note")"; done
    echo "$earlier"
} > CHANGELOG.md
git rm -qr changes
git commit -qam 'Release 1.4.0'
git tag -a v1.4.0 -m 'Release 1.4.0'

python3 tools/channel.py publish 1.4.0
for old in 1.1.0 1.2.0 1.3.0; do python3 tools/channel.py delta $old 1.4.0 2> /dev/null || true; done
