# Installing, the tarball and the package, all from the build under test.
# "make distcheck" builds afresh from each.

load ../helpers

setup() {
	fresh_store
	root=$(realpath "$BATS_TEST_DIRNAME/../..")
	build=${MQ_BUILD:-$root/build}
	mapfile -t programs < <(basename -s .c "$root"/cmd/mq-*)
	unset SOURCE_DATE_EPOCH
}

teardown() {
	[[ -z ${public-} ]] || rm -rf "$public"
}

make_in_root() {
	make -s -C "$root" BUILD="$build" -o all -o core "$@"
}

as_user() {
	if ((EUID == 0)); then
		setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
	else
		"$@"
	fi
}

@test "install puts everything in place, and uninstall takes it away" {
	local usr="$PWD/dest dir/usr"

	make_in_root install DESTDIR="$PWD/dest dir" PREFIX=/usr
	for program in "${programs[@]}"; do
		run -0 "$usr/bin/$program" --version
		cmp "$root/completions/mq.bash" "$usr/share/bash-completion/completions/$program"
		cmp "$root/completions/mq.fish" "$usr/share/fish/vendor_completions.d/$program.fish"
	done
	cmp "$root/completions/_mq" "$usr/share/zsh/site-functions/_mq"
	for page in "$root"/man/*; do
		cmp "$page" "$usr/share/man/man${page##*.}/${page##*/}"
	done
	make_in_root uninstall DESTDIR="$PWD/dest dir" PREFIX=/usr
	run -0 find 'dest dir' ! -type d
	refute_output
}

@test "the core is every program that needs no server's library" {
	local libraries='gnutls|curl|systemd|microhttpd' symbols=' U (gnutls|curl|sd|MHD)_'

	make_in_root install-core PREFIX="$PWD/usr"
	for program in "${programs[@]}"; do
		readelf -d "$build/bin/$program" >needed
		if grep -qE "NEEDED.*($libraries)" needed; then
			assert [ ! -e "usr/bin/$program" ]
		else
			assert [ -x "usr/bin/$program" -a -s "usr/share/man/man1/$program.1" ]
		fi
	done
	ls usr/bin/mq-{append,tail,topic,group,stat,gc,check} usr/share/man/man7/mq.7

	nm -A "$build/libmq.a" | grep -E "$symbols" >/dev/null
	nm -A "$build/libmq-core.a" >core
	run -1 grep -E "$symbols" core
	# The Makefile looks for these includes only in the sources of lib.
	run -1 grep -rE --include='*.h' "^#include <($libraries)" "$root/lib"
	make -n -C "$root" BUILD="$PWD/fresh" core >commands
	mapfile -t sources < <(grep -oE '(cmd|lib)/[^ ]*\.c$' commands)
	assert [ "${#sources[@]}" -gt 100 ]
	cd "$root"
	run -1 grep -E "^#include <($libraries)" "${sources[@]}"
}

@test "the tarball holds the source, and makes itself again byte for byte" {
	make_in_root dist DISTDIR="$PWD"
	read -r _ version < <(mq-tail --version)
	(umask 077 && tar -x -m --no-same-permissions -f "mq-$version.tar.gz")
	for part in .ci .clang-{format,tidy} Makefile README.md cmd completions examples lib man t; do
		diff -r -x __pycache__ -x '*~' -x '.*.sw?' "$root/$part" "mq-$version/$part"
	done
	assert [ -x "mq-$version/t/run" -a ! -e "mq-$version/build" -a ! -e "mq-$version/.git" ]
	TZ=Asia/Tokyo make -s -C "mq-$version" dist
	cmp "mq-$version.tar.gz" "mq-$version/build/mq-$version.tar.gz"
}

@test "the package has everything in Debian's places, starts nothing, and works for any user" {
	DEBFULLNAME='A & B/C' DEBEMAIL=ab@example.org DPKG_DEB_COMPRESSOR_TYPE=none \
	    make_in_root deb DISTDIR="$PWD"
	prints 'A & B/C <ab@example.org>' dpkg-deb -f mq_*.deb Maintainer
	run -0 dpkg-deb -f mq_*.deb Depends
	assert_output --regexp 'libc6 .*libcurl.*libgnutls.*libisal.*libmicrohttpd.*libsystemd'
	dpkg-checkbuilddeps -I -d "$output" deb/debian/control
	run -0 dpkg-deb -f mq_*.deb Built-Using
	assert_output --regexp 'jansson \(= .*libzstd \(= .*pcre2 \(= '
	dpkg-deb -e mq_*.deb control
	prints 'control md5sums' ls control
	dpkg-deb -c mq_*.deb >contents
	run -1 grep -vE '^(drwxr-xr-x|-rwxr-xr-x|-rw-r--r--) root/root .* \./(usr/.*)?$' contents

	# The test's own directory need not be open to other users.
	public=$(mktemp -d /tmp/mq-install.XXXXXX)
	dpkg-deb -x mq_*.deb "$public"
	cd "$public"
	md5sum --quiet -c "$BATS_TEST_TMPDIR/control/md5sums"
	for program in "${programs[@]}"; do
		ls "usr/bin/$program" "usr/share/man/man1/$program.1.gz" \
		    "usr/share/bash-completion/completions/$program" \
		    "usr/share/fish/vendor_completions.d/$program.fish"
	done
	ls usr/share/zsh/vendor-completions/_mq usr/lib/sysusers.d/mq.conf
	grep -q '^ExecStart=/usr/bin/mq-serve ' usr/lib/systemd/system/mq.service
	install -d -m 777 home
	run -0 as_user env -i PATH="$public/usr/bin:/usr/bin:/bin" TMPDIR="$public/home" \
	    usr/share/doc/mq/examples/demo
	assert_output --partial '100 jobs: 0 lost'
}
