set -euo pipefail
cd billing
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_{AUTHOR,COMMITTER}_NAME=Build GIT_{AUTHOR,COMMITTER}_EMAIL=build@example.invalid
day=10
tick() { day=$((day + 1)); export GIT_{AUTHOR,COMMITTER}_DATE="2024-03-${day}T09:00:00Z"; }
commit() { tick; git add "${@:2}"; git commit -qm "$1"; }
noise() { printf 'ledger-7741 %s' "$1" | sha256sum | cut -c "1-$2"; }
accounts() {
    local plans=(basic team team scale basic basic team) i
    RANDOM=$1
    echo account,email,plan
    for ((i = 0; i < $1; i++)); do echo "A$RANDOM,holder$i@accounts.example.invalid,${plans[i * i % 11 % 7]}"; done
}

git init -q --template= -b main
git config maintenance.auto false
mkdir data
echo '# Billing' > README.md
printf 'basic,900\nteam,2900\nscale,9900\n' > data/prices.csv
commit 'Start the billing scripts' README.md data
accounts 40 > dump.csv
echo 'Invoices go out on the first of the month.' >> README.md
commit 'Describe the invoice run' README.md dump.csv
git tag -a v0.1 -m 'First invoice run'
git mv dump.csv data/accounts.csv
commit 'Count accounts by plan' plans.py
git checkout -qb annual-pricing
accounts 55 > data/accounts.csv
echo 'team-annual,29000' >> data/prices.csv
commit 'Try an annual price' data
git checkout -q main
accounts 73 > data/accounts.csv
echo 'Reminders follow after 14 days.' >> README.md
commit 'Describe reminders' README.md data
git tag -a v0.2 -m 'Reminders'
for region in north south west; do echo "$region,$((16#$(noise $region 3)))"; done >> data/prices.csv
tick; git stash push -qm 'negotiated regional prices'
echo "Disputes go to queue $(noise queue 10)." >> README.md
tick; git stash push -qm 'dispute handling notes'
echo 'Prices are in cents.' > data/README.md
commit 'State the unit of prices' data
