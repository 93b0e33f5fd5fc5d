# Completion of mq's programs for bash.  It does not need bash-completion.
#
# A name may hold shell syntax, so names never go through compgen -W or
# eval.  The helpers share the local variables of _mq.

# Split the line up to the cursor into words and the current word, unquoted;
# COMP_WORDS keeps quotes, and breaks at = and at colons.  Sets quote if one is
# open, and kept to the length of the part that readline will not replace.
_mq_split() {
	local line=${COMP_LINE:0:COMP_POINT} char begun='' opened i

	for ((i = 0; i < ${#line}; i++)); do
		char=${line:i:1}
		if [[ $char == "$quote" ]]; then
			quote=
		elif [[ $char == \\ && $quote != \' ]]; then
			word+=${line:++i:1}
		elif [[ $quote ]]; then
			word+=$char
		elif [[ $char == [\'\"] ]]; then
			quote=$char opened=${#word}
		elif [[ $char == [[:space:]] ]]; then
			[[ $begun ]] && words+=("$word")
			word='' begun='' kept=0
			continue
		else
			word+=$char
			if [[ $COMP_WORDBREAKS == *"$char"* ]]; then
				kept=${#word}
				[[ $char == @ ]] && kept=$((kept - 1))
			fi
		fi
		begun=1
	done
	[[ -z $quote ]] || kept=$opened
}

# Offer those of the arguments that complete the word, after any prefix.
_mq_offer() {
	local match

	for match in "${@/#/"$prefix"}"; do
		[[ $match == "$word"* ]] || continue
		match=${match:kept}
		if [[ -z $quote && $match ]]; then
			printf -v match %q "$match"
		elif [[ $match == *[\'\"\\\$\`!]* ]]; then
			continue
		fi
		COMPREPLY+=("$match")
	done
}

# Offer the names that mq-topic, mq-group or mq-txn lists.
_mq_names() {
	local name names=()

	[[ $store == \~/* ]] && store=$HOME${store:1}
	while read -r name _; do
		names+=("$name")
	done < <("$1" list --timeout 1s ${store:+-s "$store"} 2>/dev/null)
	_mq_offer "${names[@]:1}"
}

_mq_settings() {
	if [[ $word == *=* ]]; then
		prefix=${word%%=*}=
		case $prefix in
		flush=) _mq_offer none async sync ;;
		compress= | auto-create=) _mq_offer yes no ;;
		max-age=) _mq_offer forever consumed ;;
		max-size=) _mq_offer unlimited ;;
		unread=) _mq_offer keep drop ;;
		min-free=) _mq_offer auto ;;
		esac
		_mq_offer default
	else
		compopt -o nospace 2>/dev/null
		_mq_offer queues= flush= replicas= compress= max-age= max-size= \
		    unread= max-message= unique-window= "$@"
	fi
}

# Read the words before the current one.  Sets operands, store, ended after --,
# and option if the current word is its value.
_mq_parse() {
	local arg

	for arg in "${words[@]:1}"; do
		if [[ $option ]]; then
			[[ $option == -s || $option == --store ]] && store=$arg
			option=
		elif [[ $ended || $arg != -?* ]]; then
			operands+=("$arg")
		elif [[ $arg == -- ]]; then
			ended=${#operands[@]}
		elif [[ $arg == --* ]]; then
			[[ $options == *" $arg= "* ]] && option=$arg
			[[ $arg == --store=* ]] && store=${arg#*=}
		else
			while [[ $arg != - && $options != *" ${arg:0:2}= "* ]]; do
				arg=-${arg:2}
			done
			((${#arg} == 2)) && option=$arg
			[[ $arg == -s?* ]] && store=${arg:2}
		fi
	done
}

# A word of the command that follows --.
_mq_command() {
	if ((ended == ${#operands[@]})); then
		mapfile -t list < <(compgen -c -- "$word")
		_mq_offer "${list[@]}"
	else
		compopt -o default 2>/dev/null
	fi
}

_mq_operand() {
	if ((${ended:-0} > 0)) && [[ $1 =~ ^mq-(pipe|tail|txn|work)$ ]]; then
		_mq_command
		return
	fi
	case $1:${#operands[@]}:${operands[0]-} in
	mq-append:0:* | mq-topic:1:set | mq-topic:1:show | mq-topic:1:delete | \
	    mq-group:2:seek | mq-pipe:[01]:* | mq-stat:* | mq-tail:* | mq-work:*)
		_mq_names mq-topic ;;
	mq-query:0:*)
		[[ " ${words[*]} " =~ \ (-[0wj]*i[0wj]*|--id)\  ]] || _mq_names mq-topic ;;
	mq-group:0:*) _mq_offer list show seek redrive delete ;;
	mq-group:1:show | mq-group:1:seek | mq-group:1:redrive | mq-group:1:delete)
		_mq_names mq-group ;;
	mq-group:3:seek) _mq_offer earliest latest current now today yesterday ;;
	mq-append:*) compopt -o default 2>/dev/null ;;
	mq-replicate:[01]:*) compopt -o dirnames 2>/dev/null ;;
	mq-topic:0:*) _mq_offer list create set show delete defaults ;;
	mq-topic:1:create) ;;
	mq-topic:*:create | mq-topic:*:set) _mq_settings brokers= ;;
	mq-topic:*:defaults) _mq_settings segment-size= min-free= auto-create= ;;
	mq-txn:0:*) _mq_offer list commit abort resolve ;;
	mq-txn:1:commit | mq-txn:1:abort) _mq_names mq-txn ;;
	mq-user:0:*) _mq_offer add renew remove list ;;
	mq-user:1:*) compopt -o default 2>/dev/null ;;
	esac
}

_mq() {
	local program=${1##*/} words=() operands=() list=() options
	local word='' quote='' kept=0 prefix='' option='' store='' ended=''

	COMPREPLY=()
	IFS=$' \n' read -rd '' -a list < <(_mq_options "$program")
	printf -v options ' %s ' "${list[@]}"
	_mq_split
	_mq_parse
	if [[ -z $option$ended && $word == --*=* ]]; then
		option=${word%%=*} prefix=${word%%=*}=
	fi
	if [[ $option ]]; then
		_mq_value "$program" "$option"
	elif [[ -z $ended && $word == -* ]]; then
		_mq_offer "${list[@]%=}"
	else
		_mq_operand "$program"
	fi
}

# _mq_options prints a program's options, with = after those that take a value,
# and _mq_value offers the values of one.
# BEGIN generated by "make completions"
_mq_options() {
	case $1 in
	mq-ack) echo --nack --delay= --extend= -s= --store= --timeout= --help --version ;;
	mq-append) echo -0 --null -w --whole -j --json --strict -k= --key= -t= --tag= -K= --key-from= -T= --tag-from= -d= --delimiter= -H= --header= -u= --unique= -U= --unique-from= --delay= --at= --txn= -q= --queue= -z --compress --linger= --batch= --flush= --replicas= -p --print-id -v --verbose -s= --store= --timeout= --help --version ;;
	mq-check) echo --repair --dump -s= --store= --timeout= --help --version ;;
	mq-elect) echo --etcd= --broker= --advertise= --name= --learner --lease= --max-lag= --status -j --json --switch-to= --force --etcd-prefix= --etcd-ca= --etcd-cert= --etcd-key= --etcd-user= --etcd-password-file= -s= --store= --timeout= --help --version ;;
	mq-gc) echo --max-age= --max-size= --drop-unread --pack-after= -n --dry-run -v --verbose -j --json -s= --store= --timeout= --help --version ;;
	mq-group) echo -q= --queue= -n --dry-run -j --json -s= --store= --timeout= --help --version ;;
	mq-http) echo -l= --listen= --flush= --access= --tls-cert= --tls-key= --tls-ca= --plaintext --max-connections= --max-memory= --idle-exit= --host= --client-timeout= --max-buffered= -s= --store= --timeout= --help --version ;;
	mq-index) echo -f --follow --rebuild -s= --store= --timeout= --help --version ;;
	mq-mqtt) echo -l= --listen= --flush= --access= --tls-cert= --tls-key= --tls-ca= --plaintext --max-connections= --max-memory= --idle-exit= --host= --origin= --name= --max-packet= --max-retained= -s= --store= --timeout= --help --version ;;
	mq-names) echo -l= --listen= --access= --tls-cert= --tls-key= --tls-ca= --plaintext --max-connections= --max-memory= --warm-up= --list -t= --topic= -j --json --forget= -s= --store= --timeout= --help --version ;;
	mq-pipe) echo -g= --group= -f --follow --idle= --batch= --stuck= --flush= --replicas= -0 --null -j --json -k= --key= -t= --tag= -K= --key-from= -T= --tag-from= -d= --delimiter= -H= --header= -z --compress -s= --store= --timeout= --help --version ;;
	mq-query) echo -k= --key= --key-base64= -i --id --since= --until= -m= --max= -0 --null -w --whole -j --json -F= --format= -s= --store= --timeout= --help --version ;;
	mq-replicate) echo -f --follow --demote --reseed --name= --primary= --term= --promote --forget= -s= --store= --timeout= --help --version ;;
	mq-serve) echo -l= --listen= --stdio --user= --access= --tls-cert= --tls-key= --tls-ca= --plaintext --max-connections= --max-memory= --idle-exit= --read-only --names= --broker= --advertise= -s= --store= --timeout= --help --version ;;
	mq-stat) echo -j --json --prometheus --watch --interval= --max-lag= -s= --store= --timeout= --help --version ;;
	mq-stomp) echo -l= --listen= --flush= --access= --tls-cert= --tls-key= --tls-ca= --plaintext --max-connections= --max-memory= --idle-exit= --host= --origin= --attempts= --backoff= --lease= --max-body= --max-transaction= --max-subscriptions= -s= --store= --timeout= --help --version ;;
	mq-tail) echo -g= --group= -f --follow --idle= -m= --max= -n= --last= -o= --offset= --since= --until= -q= --queue= -t= --tag= -k= --key= --key-base64= -H= --header= -0 --null -w --whole -j --json -F= --format= --peek --at-most-once --settle= --stuck= --lease= --attempts= --flush= --batch= -s= --store= --timeout= --help --version ;;
	mq-tls) echo --cluster= -s= --store= --timeout= --help --version ;;
	mq-topic) echo -j --json -s= --store= --timeout= --help --version ;;
	mq-txn) echo --older= -j --json -s= --store= --timeout= --help --version ;;
	mq-user) echo --no-secret -j --json -s= --store= --timeout= --help --version ;;
	mq-work) echo -g= --group= -f --follow --idle= -m= --max= -q= --queue= -t= --tag= -k= --key= --key-base64= -H= --header= -P= --parallel= --ordered --timeout= --kill-after= --attempts= --backoff= --lease= --coprocess --window= -0 --null -j --json --flush= -s= --store= --help --version ;;
	esac
}

_mq_value() {
	case $1:$2 in
	*:--store) compopt -o dirnames 2>/dev/null ;;
	mq-ack:-s) compopt -o dirnames 2>/dev/null ;;
	*:--at) _mq_offer tomorrow ;;
	*:--txn) _mq_names mq-txn ;;
	*:--flush) _mq_offer none async sync ;;
	mq-append:-s) compopt -o dirnames 2>/dev/null ;;
	mq-check:-s) compopt -o dirnames 2>/dev/null ;;
	*:--etcd-ca) compopt -o default 2>/dev/null ;;
	*:--etcd-cert) compopt -o default 2>/dev/null ;;
	*:--etcd-key) compopt -o default 2>/dev/null ;;
	*:--etcd-password-file) compopt -o default 2>/dev/null ;;
	mq-elect:-s) compopt -o dirnames 2>/dev/null ;;
	*:--max-age) _mq_offer forever consumed ;;
	*:--max-size) _mq_offer unlimited ;;
	mq-gc:-s) compopt -o dirnames 2>/dev/null ;;
	mq-group:-s) compopt -o dirnames 2>/dev/null ;;
	*:--listen) compopt -o default 2>/dev/null ;;
	mq-http:-l) compopt -o default 2>/dev/null ;;
	*:--access) compopt -o default 2>/dev/null ;;
	*:--tls-cert) compopt -o default 2>/dev/null ;;
	*:--tls-key) compopt -o default 2>/dev/null ;;
	*:--tls-ca) compopt -o default 2>/dev/null ;;
	mq-http:-s) compopt -o dirnames 2>/dev/null ;;
	mq-index:-s) compopt -o dirnames 2>/dev/null ;;
	mq-mqtt:-l) compopt -o default 2>/dev/null ;;
	mq-mqtt:-s) compopt -o dirnames 2>/dev/null ;;
	mq-names:-l) compopt -o default 2>/dev/null ;;
	*:--topic) _mq_names mq-topic ;;
	mq-names:-t) _mq_names mq-topic ;;
	mq-names:-s) compopt -o dirnames 2>/dev/null ;;
	*:--group) _mq_names mq-group ;;
	mq-pipe:-g) _mq_names mq-group ;;
	mq-pipe:-s) compopt -o dirnames 2>/dev/null ;;
	*:--since) _mq_offer now today yesterday ;;
	*:--until) _mq_offer now today yesterday ;;
	mq-query:-s) compopt -o dirnames 2>/dev/null ;;
	*:--primary) compopt -o dirnames 2>/dev/null ;;
	mq-replicate:-s) compopt -o dirnames 2>/dev/null ;;
	mq-serve:-l) compopt -o default 2>/dev/null ;;
	mq-serve:-s) compopt -o dirnames 2>/dev/null ;;
	mq-stat:-s) compopt -o dirnames 2>/dev/null ;;
	mq-stomp:-l) compopt -o default 2>/dev/null ;;
	mq-stomp:-s) compopt -o dirnames 2>/dev/null ;;
	mq-tail:-g) _mq_names mq-group ;;
	mq-tail:-s) compopt -o dirnames 2>/dev/null ;;
	mq-tls:-s) compopt -o dirnames 2>/dev/null ;;
	mq-topic:-s) compopt -o dirnames 2>/dev/null ;;
	mq-txn:-s) compopt -o dirnames 2>/dev/null ;;
	mq-user:-s) compopt -o dirnames 2>/dev/null ;;
	mq-work:-g) _mq_names mq-group ;;
	mq-work:-s) compopt -o dirnames 2>/dev/null ;;
	esac
}

complete -F _mq mq-ack mq-append mq-check mq-elect mq-gc mq-group mq-http mq-index mq-mqtt mq-names mq-pipe mq-query mq-replicate mq-serve mq-stat mq-stomp mq-tail mq-tls mq-topic mq-txn mq-user mq-work
# END generated
