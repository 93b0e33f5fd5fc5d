# Topics over several broker groups: placement, producing, moves and figures.
# shellcheck disable=SC2030,SC2031,SC2154 # cluster.bash sets them

load ../helpers
load ../cluster

setup() {
	fresh_cluster
	name_servers 1
}

groups() {
	local broker

	for broker; do
		node "${broker}1"
	done
	for broker; do
		eventually is_listed "${broker}1" primary
	done
}

# on GROUP PROGRAM [ARGUMENT...]: run it on that group's directory.
on() {
	"$2" -s "${1}1" "${@:3}"
}

# setting TOPIC KEY
setting() {
	mq-topic show "$1" | awk -v key="$2" '$1 == key { print $2 }'
}

is_moving() {
	[[ $(setting "$1" moving) ]]
}

# keyed FIRST LAST: lines of one of 23 keys and a rising number.
keyed() {
	seq "$1" "$2" | awk '{ print "k" $1 % 23, $1 }'
}

# in_key_order FILE COUNT: it has each of those once, and each key's in order.
in_key_order() {
	cmp <(sort -s -k 1,1 "$1") <(keyed 1 "$2" | sort -s -k 1,1)
}

queues_on() {
	on "$1" mq-tail -F '{queue}\n' "$2" | sort -nu
}

kills_group() {
	kills "${1}1"
	eventually is_listed "${1}1" silent
}

@test "queues are dealt to the brokers, and keys go where they would in one store" {
	groups a b c
	mq-topic create t queues=7 'Brokers=b, a,c' max-age=1h
	keyed 1 300 | mq-append -K 1 t
	prints '0 3 6' queues_on b t
	prints '1 4' queues_on a t
	prints '2 5' queues_on c t
	mq-topic -s store create t queues=7
	keyed 1 300 | mq-append -s store -K 1 t
	cmp <(mq-tail -F '{queue} {offset} {body}\n' t | sort) \
	    <(mq-tail -s store -F '{queue} {offset} {body}\n' t | sort)
	echo given | mq-append -q 5 t
	prints given on c mq-tail -q 5 -n 1 t
	refuses 64 'no queue 7' mq-append -q 7 t </dev/null

	prints b,a,c setting t brokers
	MQ_STORE=c1 prints 1h setting t max-age
	MQ_STORE=store prints '' setting t brokers
	mq-topic set t max-age=default flush=sync
	MQ_STORE=c1 prints 7d setting t max-age
	MQ_STORE=a1 prints sync setting t flush
	mq-topic create t brokers=b,a,c
	refuses 65 'brokers set otherwise' mq-topic create t brokers=a,b
	mq-topic delete t
	prints '' mq-topic list
	refuses 66 'no such topic in cluster://' mq-topic show t
}

@test "a group that joins takes the defaults that protect messages" {
	groups a
	mq-topic defaults max-age=forever flush=sync max-size=1M
	groups b c
	mq-topic create placed brokers=a,b
	MQ_STORE=b1 prints forever setting placed max-age
	MQ_STORE=b1 prints sync setting placed flush
	MQ_STORE=b1 prints unlimited setting placed max-size

	mq-topic -s c1 defaults flush=async
	for topic in t{1..12}; do
		mq-append "$topic" </dev/null
	done
	topic=$(mq-topic -s c1 list | awk 'NR == 2 { print $1 }')
	prints forever setting "$topic" max-age
	prints async setting "$topic" flush
}

@test "a placement that cannot be is refused, and leaves nothing" {
	groups a b
	refuses 64 '1 cannot be spread over 2' mq-topic create t queues=1 brokers=a,b
	refuses 64 'no broker group z' mq-topic create t brokers=a,z
	refuses 64 'a is named twice' mq-topic create t brokers=a,b,a
	refuses 64 'cannot be empty' mq-topic create t brokers=a,,b
	refuses 64 'limit of 1791' mq-topic create t "brokers=$(seq -s , 600)"
	refuses 64 'unknown setting' mq-topic create t placement=1,a
	refuses 64 'has no default' mq-topic defaults brokers=a
	refuses 64 'use -s cluster://' on a mq-topic create t brokers=a
	prints '' mq-topic list
	mq-topic create t brokers=a,b
	prints 2 setting t queues
	refuses 64 'use -s cluster://' on a mq-topic set t queues=4
	refuses 64 'can only grow' mq-topic set t queues=1 brokers=a
}

@test "a broker takes only what belongs in its own queues" {
	groups a b
	mq-topic create t queues=4 brokers=a,b
	seq 100 | on b mq-append t
	seq 100 | mq-append -s "${urls[b1]}" -T 1 t
	prints '1 3' queues_on b t
	for store in b1 "${urls[b1]}"; do
		refuses 75 'queue 2 is on broker group a, and this is b.*; 0 messages stored$' \
		    mq-append -s "$store" -q 2 t <<<x
		keyed 1 50 | refuses 75 'is on broker group a' mq-append -s "$store" -K 1 t
	done
	holds t 200
}

@test "a topic without brokers has one home, also while that is down" {
	groups a b
	echo first | on b mq-append here
	echo second | mq-append here
	prints 'first second' on b mq-tail here
	prints b setting here home
	for topic in t{1..12}; do
		echo "$topic" | mq-append "$topic"
	done
	(($(on a mq-topic list | wc -l) > 1 && $(on b mq-topic list | wc -l) > 2))
	(($(cat <(on a mq-topic list -j) <(on b mq-topic list -j) | wc -l) == 13))

	echo late | on b mq-append unheard
	kills_group b
	refuses 75 'broker group b' mq-append --timeout 100ms here <<<x
	refuses 75 'broker group b' mq-append --timeout 100ms unheard <<<x
	refuses 75 'broker group b' mq-topic create unheard
	refuses 66 'no such topic' on a mq-tail unheard
}

@test "of two homes, producers choose the same and readers read both" {
	groups a b
	echo 1 | on a mq-append t
	echo 2 | on b mq-append t
	eventually is_held t a b
	for n in 3 4 5 6; do
		echo $n | mq-append t
	done
	prints '3 4 5 6' on "$(setting t home)" mq-tail -n 4 t
	holds t 6
}

@test "batches without keys are spread, ids keep their order, and duplicates meet" {
	groups a b c
	mq-topic create t brokers=a,b,c
	seq 30 | mq-append -p --batch 5 t >ids
	for broker in a b c; do
		MQ_STORE=${broker}1 holds t 10
	done
	keyed 31 2000 | mq-append -p -K 1 t >>ids
	xargs mq-query -i <ids | cmp - <(seq 30; keyed 31 2000)
	mq-topic create u brokers=a,b,c
	seq 200 | mq-append -p -U 1 u >first
	seq 200 | tac | mq-append -p -U 1 u | tac | cmp - first
	holds u 200
}

@test "a line past the limit is refused once all before it are stored" {
	groups a b
	mq-topic create t queues=4 brokers=a,b max-message=10
	{ keyed 1 40; echo 'k1 is far too long'; keyed 41 50; } >input
	refuses 65 'line 41: .*; 40 messages stored$' mq-append -K 1 t input
	refuses 65 'line 41: .*; 40 messages stored$' mq-append t input
	holds t 80
}

@test "without keys a producer goes round a group that dies, and with keys it stops" {
	groups a b
	mq-topic create t queues=4 brokers=a,b
	spawn_fed mq-append -p --batch 1 --flush sync t >ids
	producer=$!
	seq 4 >&7
	eventually has_lines ids 4
	kills b1
	seq 5 10 >&7
	exec 7>&-
	ends_with 0 "$producer"
	MQ_STORE=a1 holds t 8

	eventually is_listed b1 silent
	on a mq-topic create own queues=4
	keyed 1 23 | on a mq-append -K 1 own
	mapfile -t here < <(on a mq-tail -q 0 -F '{key}\n' own)
	mapfile -t there < <(on a mq-tail -q 1 -F '{key}\n' own)
	printf '%s\n' "${here[0]}" "${here[0]}" "${there[0]}" "${here[0]}" |
	    refuses 75 'broker group b .*; 2 messages stored$' \
		mq-append -K 1 --timeout 200ms t
	MQ_STORE=a1 holds t 10
}

@test "only a real prefix is said to be stored" {
	groups a b
	mq-topic create t brokers=a,b
	on b mq-topic set t replicas=1
	mq-topic -s store create t queues=2
	keyed 1 23 | mq-append -s store -K 1 t
	good=$(mq-tail -s store -q 0 -m 1 -F '{key}' t)
	bad=$(mq-tail -s store -q 1 -m 1 -F '{key}' t)
	printf '%s\n' "$good" "$bad" "$good" "$bad" >input
	says 75 '; 1 message stored, and 2 more may be$' \
	    mq-append -p -K 1 --timeout 200ms t input >ids
	prints "$(on a mq-tail -m 1 -F '{id}' t)" cat ids
	MQ_STORE=a1 holds t 2
}

@test "a running producer takes up a group that joins" {
	groups a
	mq-topic create t queues=2
	spawn_fed mq-append -p --batch 1 t >ids
	producer=$!
	echo 1 >&7
	eventually has_lines ids 1
	groups b
	mq-topic set t brokers=a,b
	seq 2 10 >&7
	exec 7>&-
	ends_with 0 "$producer"
	MQ_STORE=b1 holds t 4
	xargs mq-query -i <ids | cmp - <(seq 10)
}

@test "lines, compressed batches and long messages follow their key" {
	groups a b
	mq-topic create t
	spawn_fed mq-append -p -z -k key -H name=value t >ids
	producer=$!
	seq 1000 | tee input >&7
	eventually has_lines ids 1000
	mq-topic set t "brokers=$(setting t home | tr ab ba)"
	seq 1001 2000 | tee -a input >&7
	eventually has_lines ids 2000
	mq-topic set t "brokers=$(setting t brokers | tr ab ba)"
	printf '%05000000d\n' 1 | tee -a input >&7
	exec 7>&-
	ends_with 0 "$producer"
	mq-tail -k key -H name=value t | cmp - input
	MQ_STORE=$(setting t brokers)1 holds t 1001
}

@test "a connection that was given up cannot store what has gone elsewhere" {
	groups b
	# The node is reached through a relay, with a process for each connection.
	spawn "$BATS_TEST_DIRNAME/../tools/relay" "$PWD/relay" "$PWD/a1.sock"
	relay=$!
	eventually test -S relay
	urls[a1]=unix:$PWD/a1.sock
	node a1 --advertise "$PWD/relay"
	urls[a1]=unix:$PWD/relay
	eventually is_listed a1 primary
	mq-topic create t brokers=a
	spawn_fed mq-append -p --timeout 1s t >ids
	producer=$!
	echo 1 >&7
	eventually has_lines ids 1
	session=$(children_of "$relay" relay | tail -n 1)
	track "$session"
	kill -STOP "$session"
	mq-topic set t brokers=b
	echo 2 >&7
	eventually has_lines ids 2
	mq-topic set t brokers=a
	kill -CONT "$session"
	eventually has_ended "$session"
	exec 7>&-
	ends_with 0 "$producer"
	prints '1 2' mq-tail t
}

@test "a drained group keeps its messages, and consumer groups miss nothing" {
	groups a b
	mq-topic create t queues=2 brokers=a
	keyed 1 50 | mq-append -K 1 t
	mq-tail -g g t >seen
	mq-topic set t brokers=b
	keyed 51 100 | mq-append -K 1 t
	MQ_STORE=a1 holds t 50
	refuses 75 'is on broker group b' on a mq-append t <<<x
	mq-gc --max-age 0 2>kept
	mq-tail -g g -n 0 t >>seen 2>/dev/null
	in_key_order seen 100
}

@test "a backlog turns a move back, and a producer that waited goes on" {
	groups a b
	mq-topic create t queues=2 brokers=a
	mq-group seek slow t earliest >/dev/null
	keyed 1 50 | mq-append -K 1 t
	spawn mq-topic set --timeout 1s t brokers=b max-age=1h 2>error
	mover=$!
	eventually is_moving t
	keyed 51 100 | mq-append -K 1 t
	ends_with 75 "$mover"
	grep -q 'group slow has a backlog on broker group a' error
	prints a setting t brokers
	prints 7d setting t max-age
	on a mq-tail t >seen
	in_key_order seen 100
}

@test "an interrupted move is mended by running it again" {
	groups a b c
	mq-topic create t queues=2 brokers=a,b
	mq-group seek g t earliest >/dev/null
	keyed 1 50 | mq-append -K 1 t
	spawn mq-topic set --timeout 1m t brokers=a,c
	mover=$!
	MQ_STORE=c1 eventually is_moving t
	kill -KILL "$mover"
	refuses 75 'interrupted, run it again: mq-topic set t queues=2 brokers=a,c; 0 m' \
	    mq-append -q 1 --timeout 100ms t <<<x
	echo open | mq-append -q 0 t
	echo keyless | mq-append t
	prints 'open keyless' on a mq-tail -n 2 t
	mq-tail -g g -q 1 t >/dev/null
	mq-topic set t queues=2 brokers=a,c
	echo moved | mq-append -q 1 t
	prints moved on c mq-tail t
}

@test "an interrupted creation is mended by running it again" {
	groups a b
	mq-topic create t brokers=a,b
	on b mq-topic delete t
	refuses 75 'missing on broker group b' mq-append -q 1 --timeout 100ms t <<<x
	mq-topic create t brokers=a,b
	echo x | mq-append -q 1 t
	prints 1 queues_on b t
}

@test "keys stay in order, each message once, while groups are added and drained" {
	local seed=${SEED:-$RANDOM} lists=(a b c 'a,b' 'b,c' 'c,a' 'a,b,c' 'c,b,a')
	local queues=3 sent=0

	echo "SEED=$seed"
	RANDOM=$seed
	groups a b c
	mq-topic create t queues=$queues
	mq-group seek g t earliest >/dev/null
	spawn mq-tail -f -g g t >seen
	consumer=$!
	spawn_fed mq-append -p -K 1 --timeout 1m t >ids
	producer=$!
	for _ in {1..6}; do
		((RANDOM % 3 > 0)) || queues=$((queues + 1 + RANDOM % 3))
		spawn mq-topic set --timeout 30s t queues=$queues \
		    "brokers=${lists[RANDOM % ${#lists[@]}]}"
		mover=$!
		for _ in {1..8}; do
			keyed $((sent + 1)) $((sent += 1 + RANDOM % 2000)) >&7
		done
		ends_with 0 "$mover"
	done
	exec 7>&-
	ends_with 0 "$producer"
	eventually has_lines seen "$sent"
	kill "$consumer"
	in_key_order seen "$sent"
	holds t "$sent"
	mq-tail -F '{body} {id}\n' t | sort -n -k 2 | cut -d ' ' -f 3 | cmp - ids
}

@test "a transaction lives on one group" {
	groups a b
	mq-topic create left brokers=a
	mq-topic create right brokers=b
	mq-topic create both queues=8 brokers=a,b
	echo 1 | mq-append --txn one right
	for topic in new{1..4} both; do
		echo 1 | mq-append --txn one "$topic"
	done
	refuses 64 'transaction one would span broker groups b and a' \
	    mq-append --txn one left <<<x
	mq-txn commit one
	mq-txn commit one
	MQ_STORE=b1 holds '*' 6
	keyed 1 50 | refuses 64 'would span.*can now only be aborted' \
	    mq-append --txn keys -K 1 both
	mq-txn abort keys

	echo 1 | on a mq-append --txn two left
	echo 2 | on b mq-append --txn two right
	prints 2 jq .messages <(mq-txn list -j)
	refuses 65 'prepared on broker groups a and b' mq-txn commit two
	on a mq-txn abort two
	refuses 65 'already been aborted' mq-txn commit two
	mq-txn abort two
	prints '' mq-txn list
	refuses 66 'no such transaction' mq-txn commit none
	holds '*' 6
}

@test "mq-pipe works within one group" {
	groups a b
	mq-topic create from brokers=b
	mq-topic create apart brokers=a
	mq-topic create both brokers=b,a
	seq 3 | mq-append from
	for topic in to{1..4}; do
		mq-pipe -g "$topic" from "$topic" -- tac
		prints '3 2 1' on b mq-tail "$topic"
	done
	lags to1 from 0
	refuses 64 'would span broker groups b and a' mq-pipe -g g from apart -- touch ran
	refuses 64 'would span' mq-pipe -g g from both -- touch ran
	refuses 64 'would span' mq-pipe -g g both to1 -- touch ran
	[[ ! -e ran ]]
}

@test "groups, dead letters, keys and upkeep span the brokers" {
	groups a b
	mq-topic create t brokers=a,b
	for n in 1 2 3 4 5; do
		echo $n | mq-append -q $((n % 2)) -k key t
	done
	prints '1 2 3 4 5' mq-query -k key
	refuses 66 'no such topic' mq-query -k key none
	prints '2 3' jq .lag <(mq-group seek -j g t earliest)
	prints 2 jq .new <(mq-group seek -j -q 1 g t 2)
	prints '0/2/2 2/3/1' jq -r '"\(.cursor)/\(.end)/\(.lag)"' <(mq-group show -j g)
	run -1 mq-work -g g --attempts 1 t -- false
	prints 3 jq .dead <(mq-group list -j)
	holds g.dead 3
	prints 3 mq-group redrive g
	lags g t 3
	mq-topic delete g.dead
	mq-group delete g
	refuses 66 'no such group in cluster://' mq-group show g
	prints '' mq-check
	prints '' mq-index
	mq-gc --max-age 0
	holds t 0
	refuses 78 'address of a node' mq-replicate "$cluster" copy
}

@test "mq-stat adds the groups up, and shows what it can when one is down" {
	broker_group a 2
	groups b
	mq-topic create t brokers=a,b
	seq 3 | mq-append -q 0 t
	seq 4 | mq-append -q 1 -p t >ids
	id=$(echo 4 | mq-append -q 0 -p t)
	mq-group seek g t earliest >/dev/null
	mq-stat -j >all
	prints 8 jq 'select(.type == "topic").messages' all
	prints 8 jq 'select(.type == "group").lag' all
	prints 'a/primary a/replica b/primary' \
	    jq -r 'select(.type == "node") | "\(.broker)/\(.role)"' all
	prints a jq -r 'select(.type == "replica").broker' all
	mq-stat | grep -Eq "^b +${urls[b1]} +primary"

	kills_group b
	says 75 'incomplete: broker group b is down' mq-stat --prometheus >mq.prom
	grep -qx 'mq_broker_up{broker="a"} 1' mq.prom
	grep -qx 'mq_broker_up{broker="b"} 0' mq.prom
	grep -qx 'mq_topic_messages{topic="t"} 4' mq.prom
	grep -q '^mq_replica_lag_bytes{broker="a",replica=' mq.prom
	promtool check metrics <mq.prom
	says 75 'broker group b' mq-topic list >listed
	grep -q '^t ' listed
	says 75 'broker group b' mq-group list >/dev/null
	refuses 75 'broker group b' mq-txn list
	refuses 75 'broker group b' mq-topic delete t
	refuses 75 'broker group b' mq-query --timeout 100ms -k key
	refuses 75 'broker group b' mq-query --timeout 100ms -i "$(head -n 1 ids)"
	prints 4 mq-query -i "$id"
}

@test "a setting is not changed under a move, which would undo that" {
	groups a b
	mq-topic create t brokers=a
	mq-group seek g t earliest >/dev/null
	echo 1 | mq-append t
	spawn mq-topic set --timeout 5m t brokers=b
	mover=$!
	MQ_STORE=a1 eventually is_moving t
	refuses 75 'its queues are being moved' mq-topic set t max-age=30d
	prints 1 mq-tail -g g t
	ends_with 0 "$mover"
	mq-topic set t max-age=30d
	prints 30d setting t max-age
}

@test "a reader whose cached routes lack one of a topic's groups says so" {
	groups a
	echo 1 | mq-append -k key t
	prints 1 mq-tail t
	groups b
	XDG_CACHE_HOME=$PWD/other mq-topic set t brokers=b
	echo 2 | XDG_CACHE_HOME=$PWD/other mq-append -k key t
	kills 1
	says 75 'broker group' mq-tail --timeout 300ms t
	says 75 'broker group' mq-query --timeout 300ms -k key t
}

# while_idle COMMAND...: run it between a producer's messages 1 and 2 to t.
while_idle() {
	rm -f ids
	spawn_fed mq-append -p -k key t >ids
	producer=$!
	echo 1 >&7
	eventually has_lines ids 1
	"$@"
	echo 2 >&7
	exec 7>&-
	ends_with 0 "$producer"
}

# drains_a [COMMAND...]: and then run that.
drains_a() {
	mq-topic set t brokers=b
	on a mq-topic delete t
	"$@"
}

restarts_a() {
	kills_group a
	groups a
}

@test "a producer that was idle does not write to a drained group" {
	groups a b
	for afterwards in true restarts_a 'on a mq-topic create t'; do
		on a mq-topic create t
		# shellcheck disable=SC2086 # a command and its arguments
		while_idle drains_a $afterwards
		prints 2 on b mq-tail t
		mq-topic delete t
	done
}

@test "a running producer creates a deleted topic again" {
	groups a b
	while_idle mq-topic delete t
	prints 2 mq-tail t
}

# moves_behind_backlog BROKERS: start a move of t from a, which waits for g.
moves_behind_backlog() {
	mq-topic create t queues=4 brokers=a
	mq-group seek g t earliest >/dev/null
	keyed 1 50 | mq-append -K 1 t
	spawn mq-topic set --timeout 5m t "brokers=$1" 2>error
	mover=$!
	MQ_STORE=${1}1 eventually is_moving t
	keyed 51 100 >input
	spawn mq-append -K 1 --timeout 5m t input
	producer=$!
}

@test "of two moves at once the later wins, and keys stay in order" {
	groups a b c
	moves_behind_backlog b
	spawn mq-topic set --timeout 5m t brokers=c
	later=$!
	MQ_STORE=c1 eventually is_moving t
	mq-tail -g g t >seen
	ends_with 75 "$mover"
	grep -q 'someone else is changing it' error
	ends_with 0 "$later"
	ends_with 0 "$producer"
	MQ_STORE=c1 holds t 50
	mq-tail -g g t >>seen
	in_key_order seen 100
}

@test "a move outlasts a failover of the group that it drains" {
	broker_group a 2
	groups b
	moves_behind_backlog b
	MQ_STORE=a2 eventually is_moving t
	kills a1
	promotes a2
	eventually is_listed a2 primary
	mq-tail -g g t >seen
	ends_with 0 "$mover"
	ends_with 0 "$producer"
	MQ_STORE=b1 holds t 50
	mq-tail -g g t >>seen
	in_key_order seen 100
}

is_held_or_over() {
	grep -qs 'stopped by SIGSTOP' trace || has_ended "$1"
}

# overtaken REQUEST CHANGE...: make that change to a new topic t, and before it
# goes on from that request, set the topic's flush.  Sets held and overtaker to
# their statuses, or returns 1 if there is no such request.
overtaken() {
	local changer

	mq-topic create t queues=2 brokers=a,b
	rm -f trace
	spawn "${STRACE[@]}" -Dqq -e trace=sendto \
	    -e "inject=sendto:signal=STOP:when=$1" mq-topic set --timeout 5m t "${@:2}" 2>error
	changer=$! held=0 overtaker=0
	eventually is_held_or_over "$changer"
	grep -q 'stopped by SIGSTOP' trace || return
	mq-topic set t flush=sync 2>>error || overtaker=$?
	kill -CONT "$changer"
	wait "$changer" || held=$?
}

# is_everywhere_or_refused STATUS KEY VALUE
is_everywhere_or_refused() {
	if (($1 == 0)); then
		MQ_STORE=a1 prints "$3" setting t "$2"
		MQ_STORE=b1 prints "$3" setting t "$2"
	else
		assert_equal "$1" 75
	fi
}

@test "no change of settings is lost to another that it meets" {
	local move request refusals=0

	groups a b
	for move in '' queues=4; do
		request=0
		while overtaken $((++request)) max-age=1h $move; do
			echo "request $request $move: $held $overtaker $(<error)"
			is_everywhere_or_refused "$held" max-age 1h
			is_everywhere_or_refused "$overtaker" flush sync
			((held == 0 || overtaker == 0))
			((held == 0)) || ((++refusals))
			mq-topic delete t
		done
		mq-topic delete t
	done
	((refusals > 0))
}

@test "a copy whose settings were changed apart stops nothing" {
	groups a b
	mq-topic create t queues=2 brokers=a,b
	on b mq-topic set t max-age=1h
	mq-topic create t queues=2 brokers=a,b
	while_idle mq-topic set t max-age=2h
	MQ_STORE=a1 prints 2h setting t max-age
	MQ_STORE=b1 prints 2h setting t max-age
	prints '1 2' mq-tail t
}

@test "a transaction outlasts a change of its topic's settings" {
	groups a b
	mq-topic create t queues=2 brokers=a,b
	spawn_fed mq-append -p -k key --txn x t >ids
	producer=$!
	for number in 1 2 3; do
		echo "$number" >&7
		eventually has_lines ids "$number"
		mq-topic set t "max-age=${number}h"
	done
	exec 7>&-
	ends_with 0 "$producer"
	mq-txn commit x
	prints '1 2 3' mq-tail t
}

@test "mq-pipe's new topic is like its input, and on the same group" {
	groups a b
	mq-topic create from brokers=b queues=3 max-age=forever
	mq-topic create plain queues=3 max-age=forever
	for from in from plain; do
		seq 2 | mq-append -q 2 $from
		for topic in "$from-"{1..3}; do
			mq-pipe -g "$topic" $from "$topic" -- cat
			prints '1 2' mq-tail -q 2 "$topic"
			mq-topic show "$topic" | grep -q '^max-age *forever'
		done
	done
	mq-pipe -g glob 'from-?' all -- cat
	prints '1 2 1 2 1 2' on b mq-tail -q 2 all
}

@test "a topic does not grow while a broker group has messages held back" {
	groups a b
	mq-topic create t queues=2 brokers=a,b
	mq-append -q 1 --txn x t <<<prepared
	says 75 'prepared messages' mq-topic set t queues=4
	prints '' setting t moving
	mq-txn commit x
	mq-append -q 0 --delay 1h t <<<delayed
	says 75 'delayed messages' mq-topic set t queues=4
	prints 2 setting t queues
	mq-append -q 1 t <<<open
	at_time +2h mq-gc -s a1
	mq-topic set t queues=4
	prints 4 setting t queues

	mq-append --delay 1h plain <<<delayed
	says 75 'delayed messages' mq-topic set plain queues=2
}
