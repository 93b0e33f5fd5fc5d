#!/usr/bin/env bats
# mq-user, and through it the reading of access files.

load ../helpers

# shown FIELDS [FILE]: those members of each user, joined by colons.
shown() {
	mq-user list -j "${2:-access}" | jq -r "[$1] | map(tostring) | join(\":\")"
}

# faulty LINE REGEX TEXT: an access file that printf makes of TEXT is refused.
faulty() {
	printf '%b\n' "$3" >bad
	refuses 78 "bad:$1: .*$2" mq-user list bad
}

@test "add prints credentials, and stores only a hash" {
	umask 022
	mq-user add access acme prefix=acme. read=a,b 'read=group/c' connections=3 >printed
	secret=$(sed -n 's/^secret = //p' printed)
	assert_regex "$secret" '^[0-9a-f]{48}$'
	assert_equal "$(head -n 1 printed)" 'user = acme'
	run -1 grep -F "$secret" access
	prints '600 600' stat -c %a access printed
	assert_equal "$(shown .user,.proof,.connections,.read,.admin)" \
	    'acme:secret:3:a b group/c:acme.* group/acme.* transaction/acme.*'
	run -0 mq-user list access
	refute_output --partial '$'
	prints '' mq-user add access root --no-secret uid=root
	prints 'secret uid=0' shown .proof
	run -0 mq-user renew access root -s tls://example.com:1
	assert_line -n 0 '[tls://example.com:1]'
	mkdir -m 2750 shared
	mq-user add shared/access a >/dev/null
	prints 640 stat -c %a shared/access
}

@test "a change keeps the other lines, the mode, the owner and a link" {
	printf '# top\r\n[a]\r\n  Read=x\r\n\r\n; about b\r\n[b]\r\nwrite = y\r\n' >real
	chmod 664 real
	((EUID != 0)) || chown 12345:54321 real
	cp -p real before
	ln -s real access
	mq-user add access c read=z >/dev/null
	run -1 grep -v $'\r$' real
	mq-user remove access c
	cmp before real
	mq-user renew access a >first
	mq-user renew access a >second
	run -1 cmp -s first second
	prints 1 grep -c ^secret real
	grep -v ^secret real | cmp - before
	mq-user remove access a
	assert_equal "$(tr -d '\r' <real)" $'# top\n\n; about b\n[b]\nwrite = y'
	assert [ -L access ]
	assert_equal "$(stat -c %a:%u:%g real)" "$(stat -c %a:%u:%g before)"
	printf '[a]' >short
	mq-user renew short a >/dev/null
	prints a:secret shown .user,.proof short
}

@test "a refused change leaves the file alone, and quotes no secret" {
	mq-user add access a uid=7 >/dev/null
	cp access before
	refuses 65 'user a exists' mq-user add access a
	refuses 66 'no user b' mq-user renew access b
	refuses 66 'no user b' mq-user remove access b
	refuses 66 'open missing' mq-user remove missing a
	refuses 66 'not a regular file' mq-user add /dev/null a
	refuses 64 'bad user name' mq-user add access $'b]\n[c'
	refuses 64 'cannot start with' mq-user add access '#b'
	refuses 64 'on one line' mq-user add access b $'read=x\nadmin=*'
	refuses 64 'user a has .uid = 7' mq-user add access b uid=7
	refuses 64 'URL' mq-user add access b -s store
	for setting in secret=hunter hunter hunter=; do
		run -64 mq-user add access b "$setting"
		refute_output --partial hunter
	done
	says 75 'standard output' mq-user renew access a >/dev/full
	cmp before access
	prints 'access before' ls
}

@test "additions at once all take effect" {
	for i in {1..20}; do
		mq-user add access "u$i" >/dev/null &
	done
	wait
	assert_equal "$(shown .user | sort -u | wc -l)" 20
	refuses 75 'lock' flock . mq-user add access late --timeout 20ms
}

@test "a file is read however it was saved, and nothing in it is cut" {
	long=$(printf 'n%.0s' {1..199})
	printf '\xef\xbb\xbf[%s1]\r\n\r\n\tREAD=%s last;#\r\n  Bytes-Per-Second : 1k\r\n[ %s2 ]' \
	    "$long" "$(seq -s , 1000)" "$long" >access
	prints "${long}1:1024 ${long}2:null" shown .user,.bytes_per_second
	assert_equal "$(shown .read | head -n 1)" "$(seq -s ' ' 1000) last;#"
}

# shellcheck disable=SC2016 # the hashes are not to be expanded
@test "a fault is named with its line" {
	faulty 3 'unknown key' '[a]\n\nraed = x'
	faulty 1 'before any' 'read = x'
	faulty 2 'second section' '[a]\n[a]'
	faulty 2 'expected' '[a]\nread\nraed = x'
	faulty 1 'heading' '[a] read = x'
	faulty 2 'no value' '[a]\nread ='
	faulty 2 'line of its own' '[a]\nread = x ; not y'
	faulty 2 'line of its own' '[a]\nread = x # not y'
	faulty 2 'quotes' '[a]\nread = "x"'
	faulty 2 'quotes' '[a]\nread = "x", y'
	faulty 2 'longer than' "[a]\nread = $(seq -s , 3000)"
	faulty 1 'UTF-8' '\xff\xfe[\0a\0]\0'
	faulty 1 'CR' '# x\r[a]\rread = x'
	faulty 2 "only 'group/'" '[a]\nread = groups/x'
	faulty 2 'empty' '[a]\nread = group/'
	faulty 2 'not closed' '[a]\nread = x[a,b]'
	faulty 2 "as in 'acme.'" '[a]\nprefix = acme'
	faulty 2 'no login name' '[a]\nuid = no-such-login'
	faulty 3 'twice' '[a]\nuid = 1\nuid = 2'
	faulty 4 'user a has' '[a]\ncertificate = c\n[b]\ncertificate = c'
	faulty 4 'user a has' '[a]\nanonymous = yes\n[b]\nanonymous = Yes'
	faulty 2 'yes or no' '[a]\nanonymous = maybe'
	faulty 2 'cannot be 0' '[a]\nbytes-per-second = 0'
	faulty 2 '' '[a]\nconnections = 0'
	faulty 2 'cannot be 0' '[a]\nstored-bytes = 0'
	for secret in hunter2 '$6$hunter2' '$1$hunter2$0123456789012345678901'; do
		faulty 2 'not a strong' "[a]\nsecret = $secret"
		run -78 mq-user list bad
		refute_output --partial hunter2
	done
	mq-user renew bad a >/dev/null
	refuses 78 'larger than' mq-user list /dev/zero
}

@test "the manual's access file is a good one" {
	sed -n '/^# Everything/,/^\.Ed/{/^\./!p}' "$BATS_TEST_DIRNAME/../../man/mq-access.5" >access
	prints 'ops acme acme-billing guest' shown .user
}

@test "a key ends at the first = or colon, and a line with neither is refused" {
	printf '[ann]\nanonymous: yes\nREAD\t=  a=b:c\nwrite:=d\n' >split.ini
	prints 'a=b:c =d' jq -r '.read, .write' < <(mq-user list -j split.ini)
	printf '\nadmin\n[\n' >>split.ini
	run -78 mq-user list split.ini
	assert_output 'mq-user: split.ini:6: expected [NAME] or KEY = VALUE'
}
