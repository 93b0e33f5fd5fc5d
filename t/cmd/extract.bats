# mq-append -K, -T and -d: keys and tags taken from the messages.

load ../helpers

# keys INPUT WORDS OPTION...: the input, a printf format, is stored quietly
# and whole, with these keys.
keys() {
	local input=$1 expected=$2

	shift 2
	rm -rf store
	# shellcheck disable=SC2059 # it is a format
	printf -- "$input" >in
	prints "" mq-append "$@" t in || return
	prints "$expected" mq-tail -F '{key}\n' t
}

# lacks REASON BODY OPTION...: the body is stored whole, with no key.
lacks() {
	local reason=$1 body=$2

	shift 2
	rm -rf store
	says 0 "1 message stored without a key .*line 1: .*$reason" \
	    mq-append "$@" t <<<"$body" || return
	cmp <(mq-tail t) - <<<"$body" || return
	prints false jq 'has("key") or has("key_base64")' <(mq-tail -j t)
}

@test "a field lies between runs of blanks, and the body stays whole" {
	keys 'a b c\n  d\t \te\nf g' "b e g" -K 2
	keys '\xef\xbb\xbfa b\r\nc\r\n' "a c" -K 1
	cmp in <(mq-tail t)
	keys 'a b\r\n' b --key-from 2
	lacks "too few fields" "a b " -K 3
	lacks "too few fields" "" -K 1
}

@test "a delimiter is honoured whole, with its escapes" {
	keys 'a:b::c:d::e\n' c:d -K 2 -d ::
	keys 'a b\t\tc\r\n' c -d '\t' -K 3
	keys 'a\0b\n' b -K 2 -d '\0'
	keys 'a\\b\n' b -K 2 -d "\\"
	keys 'a→b←c→d\n' "b←c" -K 2 --delimiter →
	lacks empty a,,c -K 2 -d ,
	lacks "too few fields" a:b -K 2 -d ::
}

@test "quotes and spaces are read as in CSV, but not with other delimiters" {
	keys '"a,b",c\n"a""","d,""e"""\r\n5",f\n"Hi" he said,g\n' 'c d,"e" f g' -K 2 -d ,
	keys '"a;b";"c"\n' c -K 2 -d ';'
	keys '"a"\t"b"\n' b -K 2 -d '\t'
	keys 'a, b ,c\n "a,a" , " d" , e\n' "b  d" -K 2 -d ,
	keys '"a|b"|c\n' 'b"' -K 2 -d '|'
	lacks empty '"",b' -K 1 -d ,
}

@test "a row of CSV is one message, whatever its line ends" {
	local end

	for end in '\n' '\r\n' '\r' '\r\r\n'; do
		keys "\xef\xbb\xbf\"a${end}b\",1${end}\"\"\"${end}\",2${end}${end}c,3" \
		    "1 2 3" -K 2 -d ,
		keys "\xef\xbb\xbfsep=;${end}a;1${end}b;2${end}" "1 2" -K 2 -d ';'
	done
	keys '1\t"a\r\n\r\nb"\r\n2\t"c\nd"\r\n' "1 2" -K 1 -d '\t'
	mq-tail -0 t | cmp - <(printf '1\t"a\r\n\r\nb"\r\0002\t"c\nd"\r\0')
	refuses 65 "line 1: .*';'.*0 messages" mq-append -K 1 -d , t <<<$'sep=;\na;b'
	refuses 65 "give -d ';'; 0 messages" mq-append -K 1 -d , t <<<$'a;b;c\n1;2,5;3'
	keys 'Sales, May\n  \na;1,5\n' "Sales, May a" -K 1 -d ';'
	printf 'a 1\rb 2\r' | refuses 65 'end in CR.*0 messages' mq-append -K 1 t
	iconv -t UTF-16 <<<a,b | refuses 65 'UTF-16.*0 messages' mq-append -K 1 -d , t
}

@test "a row of CSV is visible once it is whole, and not before" {
	spawn_fed mq-append -p -K 1 -d , t >ids
	printf 'a,1\nb,"x\n' >&7
	eventually has_lines ids 1
	printf 'y"\n' >&7
	eventually has_lines ids 2
	prints "a:3 b:7" mq-tail -F '{key}:{size}\n' t
}

@test "a quote that is left open is refused by line, and joins no rows" {
	local rest n=0

	for rest in '' 'c,3\n' 'c,"3"\nd,4\n'; do
		printf "\"a\n\",1\nb,\"open\n%b" "$rest" |
		    refuses 65 'line 3: .*not closed.*; 1 message stored' mq-append -K 2 -d , "t$((++n))"
	done
	mq-topic create small max-message=1k
	{ echo '"open'; yes; } | refuses 65 'line 1: .*not closed' mq-append -K 1 -d , small
}

@test "rows agree with Python's CSV writer, however the input is cut" {
	python3 - <<-'EOF'
		import csv, io, json, random, subprocess as sp
		rng = random.Random(1)
		for n, end in enumerate(["\n", "\r\n", "\r"]):
		    keys, bodies, text = [], [], ""
		    for i in range(1500):
		        row = ["k" + "".join(rng.choices('ab ,"\r\né', k=rng.randrange(30))) + "k"
		               for _ in range(3)]
		        out = io.StringIO()
		        csv.writer(out).writerow(row)
		        body = out.getvalue()[:-2]
		        keys.append(row[n])
		        bodies.append(body + end[:-1])
		        text += body + end
		    data, at = text.encode(), 0
		    with sp.Popen(["mq-append", "-d,", f"-K{n + 1}", f"t{n}"], stdin=sp.PIPE, bufsize=0) as p:
		        while at < len(data):
		            at += p.stdin.write(data[at:at + rng.randrange(1, 40)])
		    assert p.returncode == 0
		    got = [json.loads(l) for l in sp.check_output(["mq-tail", "-j", f"t{n}"]).splitlines()]
		    assert [m["key"] for m in got] == keys
		    assert [m["body"] for m in got] == bodies
	EOF
}

@test "valid JSON keeps its key, whatever its other members hold" {
	local deep

	deep=$(printf '%50000s' '' | tr ' ' '[')$(printf '%50000s' '' | tr ' ' ']')
	keys '{"a\\u0000":"\\ud83d","k":1}\n{"k":2,"b":"\\udc00\\u0000"}\n' "1 2" -K .k
	keys "{\"a\":$deep,\"k\":3}\n" 3 -K .k
	keys '{"a":{"k":1},"a":{"k":2},"b":{"k":3}}\n' 2 -K .a.k
	lacks "no such member" '{"a":{"k":1},"a":{}}' -K .a.k
	keys '{"k":"\\ud83d"}\n{"k":"\\ud83e"}\n' $'\xed\xa0\xbd \xed\xa0\xbe' -K .k
}

@test "JSON that is not one value a line is refused with the remedy" {
	local text option

	for text in '{\n "body": "a"\n}\n' '\xef\xbb\xbf\r\n[\r\n {"body": "a"}\r\n]' \
	    '[{"body":"a"},{"body":"b"}]' '[{"body":"a"},\n{"body":"b"}]\n' \
	    '{"key":"a",\n"body":"b"}\n'; do
		for option in -j -K.body -T.body -U.body; do
			printf %b "$text" >in
			refuses 65 'one a line, as jq -c.*; 0 messages' mq-append "$option" t in
		done
	done
	printf '{"k":1,"cut\n{"k":2}\n[{"k":3}]\n' >in
	says 0 '2 messages stored without a key' mq-append -K .k t in
	prints " 2 " mq-tail -F '{key}\n' t
}

@test "a JSON path has names, indexes and quoted names" {
	local body='{"a":{"b":"x","l":[1,{"c":"y"}]},"odd.name":"z","@é-1":"w"}\n'

	keys "$body" x -K .a.b
	keys "$body" 1 -K '.a.l[0]'
	keys "$body" y -K '.a.l[1].c'
	keys "$body" z -K '."odd.name"'
	keys "$body" z -K '.["odd.name"]'
	keys "$body" x -K '."a"."b"'
	keys "$body" w -K .@é-1
	keys '["p","q"]\n' q -K '.[1]'
	keys '"p"\n12\n' "p 12" -K .
}

@test "a JSON key is what a person would read there" {
	keys '\xef\xbb\xbf{"k":"a"}\r\n { "k" : "b" } \r\n' "a b" -K .k
	keys '{"k":"\\u00e9\\ud83d\\ude00\\/\\"1\\\\"}\n' "é😀/\"1\\" -K .k
	keys '{"\\u006b":true}\n{"k":1,"k":false}\n' "true false" -K .k
	keys '{"k":12345678901234567890}\n{"k":1.10}\n{"k":-0}\n{"k":1E+999}\n' \
	    "12345678901234567890 1.10 -0 1E+999" -K .k
	keys '{"x":[NaN,Infinity],"k":"NaN"}\n' NaN -K .k
	keys "{\"n\":[$(seq -s , -f '1%020.0f' 100)],\"k\":7}\n" 7 -K .k
}

@test "what is not a JSON scalar is no value" {
	local value

	for value in null NaN -Infinity '{}' '[1]'; do
		lacks "null, an object or an array" "{\"k\":$value}" -K .k
	done
	lacks "no such member" '{"j":{"k":1}}' -K .k
	lacks "no such member" '{"k":"s"}' -K '.k[0]'
	lacks empty '{"k":""}' -K .k
	for value in '' '{"k":1' '{"k":1} x' "{\"k\":\"\\" \
	    "$(printf '%100000s' '' | tr ' ' '[')"; do
		lacks "not JSON" "$value" -K .k
	done
	lacks "not UTF-8" $'{"k":"\xe9"}' -K .k
}

@test "a regular expression gives its first group, or else the match" {
	keys 'x id=12 id=13\n' 12 -K '/id=(\d+)/'
	keys 'x blk_-12 blk_13\n' blk_-12 -K '/blk_-?\d+/'
	keys 'a=1\nb=2\n' "1 2" -K '/a=(\d)|b=(\d)/'
	keys 'ID=7\n' 7 -K '/id=(.)/i'
	keys 'GET /a/b\n' b -K '//a/(.*)/'
	keys '\xef\xbb\xbfab\r\n' ab -K '/^[^,]*$/'
	lacks "no match" abc -K '/\d/'
	lacks "no group" b -K '/(a)?b/'
}

@test "a regular expression cuts no value short, whatever its encoding" {
	keys 'u=café!\n' café -K '/u=(\w+)/'
	keys 'u=caf\xe9s x\n' $'caf\xe9s' -K '/u=(\S+)/'
	keys 'a\0 u=b\n' b -K '/u=(.)/'
	lacks "not UTF-8" $'\xff' -K '/\x{20ac}/'
}

@test "a match that runs away is given up" {
	lacks backtracks "$(printf 'a%.0s' {1..60})!b" -K '/^(a|aa)+b/'
}

@test "-0, -w and -j take the value from the body" {
	keys 'a\nb\0c d\r\n\0' "b d" -0 -K 2
	keys '{\r\n "k": 5\r\n}\r\n' 5 -w -K .k
	keys 'h: 1\r\nid: 2\r\n\r\nx' 2 -w -K '/^id: ([^\n]*)$/m'
	keys 'a b\r\nc' b -w -K 2
	keys '{"key":"old","body":"{\\"k\\":\\"new\\"}"}\n\n' new -j -K .k
	says 0 "no body" mq-append -j -K 1 u <<<'{"key":"old","tag":"t","body":null}'
	prints :t mq-tail -F '{key}:{tag}\n' u
}

@test "a large message has its key too" {
	{ head -c 3000000 /dev/zero | tr '\0' x; echo " k"; } >in
	mq-append -K 2 t in
	jq -Rc '{body: .}' in | mq-append -j -K '/ (.)$/' t
	prints "k k" mq-tail -F '{key}\n' t
	cmp <(cat in in) <(mq-tail t)
}

@test "one warning counts the messages without a key or tag" {
	printf 'a x\nb\n\n' >one
	printf 'c\nd y\n' >two
	says 0 '1 message stored without a key \(one, line 3: .*; 3 messages stored without a tag \(first at one, line 2: ' \
	    mq-append -K 1 -T 2 t one two
	prints "a:x b: : c: d:y" mq-tail -F '{key}:{tag}\n' t
	prints y mq-tail -t y -F '{tag}\n' t
}

@test "a value that cannot be stored counts as missing" {
	local most

	most=$(printf '%65536s' '' | tr ' ' x)
	keys "$most\n" "$most" -K 1
	lacks "longer than 64 KiB" "${most}x" -K 1
	lacks "longer than 64 KiB" "\"${most}xx\"" -K 1 -d ,
	says 0 "without a tag .*not UTF-8" mq-append -K 1 -T 1 u <<<$'\xff'
	prints $'\xff::\xff' mq-tail -F '{key}:{tag}:{body}\n' u
}

@test "a message that is too long is refused by line, after those before it" {
	mq-topic create t max-message=1k
	refuses 65 "line 2: .*1 message stored" mq-append -K 1 t < <(printf 'a\n%2000s\nb\n' x)
	prints a mq-tail t
}

@test "misuse is refused before anything is written" {
	local spec

	for spec in '' 0 -1 1x 1,2 name .a. ..a '.a[' '.a[-1]' '.a[]' '.a[1.5]' \
	    '."a' '.a b' '.a|.b' / /a /a/x '/(/' '/\C/'; do
		refuses 64 . mq-append -K "$spec" t </dev/null
	done
	refuses 64 "-k and -K" mq-append -k a -K 1 t
	refuses 64 "-t and -T" mq-append -T 1 -t a t
	refuses 64 "-d needs" mq-append -d , -K .a t
	refuses 64 empty mq-append -d '' -K 1 t
	refuses 64 escape mq-append -d '\|' -K 1 t
	[[ ! -e store ]]
}

@test "a keyed line is visible as soon as it is read" {
	mq-topic create t queues=100
	spawn_fed mq-append -K 1 t
	seq 20000 >&7
	eventually holds t 20000
	echo last >&7
	eventually holds t 20001
}

@test "each key keeps its queue and its order, with few descriptors" {
	mq-topic create t queues=500
	seq 50000 | awk '{ print "k" $1 % 3000, $1 }' >in
	(ulimit -n 128 && mq-append -K 1 --batch 20000 t in)
	echo "k7 50001" | tee -a in | mq-append -k k7 t
	mq-tail -F '{queue} {key} {body}\n' t >out
	cmp <(cut -d ' ' -f 3- out | sort -s -k 1,1) <(sort -s -k 1,1 in)
	assert_equal "$(cut -d ' ' -f 1-3 out | sort -u | wc -l)" 3000
	assert_equal "$(awk '$2 != $3' out)" ""
}
