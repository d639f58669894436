set -euo pipefail
cd mono
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_{AUTHOR,COMMITTER}_NAME=Build GIT_{AUTHOR,COMMITTER}_EMAIL=build@example.invalid
day=10
commit() {
    day=$((day + 1))
    export GIT_{AUTHOR,COMMITTER}_DATE="2024-02-${day}T09:00:00Z"
    git add -A
    git commit -qm "$1"
}
asset() {
    local content digest
    content=$(printf 'plate-20931 %s' "$2" | sha512sum)
    digest=$(echo "$content" | sha256sum)
    echo "$content" > ".assets/${digest%% *}"
    echo "${digest%% *}" > "$1.asset"
}

git init -q --template= -b main
git config maintenance.auto false
mkdir .assets site
echo .assets/ > .gitignore
echo '<h1>Parcels</h1>' > site/index.html
asset labels/font.bin font-1
asset labels/logo.bin logo-1
asset site/banner.bin banner-1
commit 'Start the label printer and the site'
git tag labels-v1
asset site/banner.bin banner-2
commit 'Refresh the banner'
git tag site-v1
asset labels/font.bin font-2
commit 'Use a narrower font'
git tag labels-v2
asset labels/logo.bin logo-2
asset site/logo.bin logo-2
commit 'Adopt the new logo'
echo '<p>Track your parcel.</p>' >> site/index.html
commit 'Mention tracking'
asset labels/font.bin font-3
echo 'Labels are 100 by 150 mm.' > labels/NOTES.md
commit 'Add accented letters'
git tag labels-v3
