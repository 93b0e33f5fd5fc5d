# Each folder of lib includes only itself and those before it in this list.
# "." stands for the interface: the headers that lie in lib itself.
LAYERS='base model log store . async broker wire auth client cluster failover api text cli report pipe server'

# Print each include of a file in a later layer or outside lib, and each file
# whose own folder is not in the list.
upward_includes() {
	# shellcheck disable=SC2016 # awk expands these
	find . -name '*.[ch]' -printf '%P\n' | xargs awk -F '"' -v layers=" $LAYERS " '
	    function layer(path) {
		    if (path ~ /^\./)
			    return 0
		    if (!sub(/\/.*/, "", path))
			    path = "."
		    return index(layers, " " path " ")
	    }
	    FNR == 1 && !layer(FILENAME) { print FILENAME }
	    /^#include "/ && (!layer($2) || layer($2) > layer(FILENAME)) {
		    print FILENAME ": " $2
	    }'
}

@test "no file of the library includes one of a later layer" {
	cd "$BATS_TEST_DIRNAME/../../lib"
	found=$(upward_includes)
	echo "$found"
	[[ -z $found ]]
}

@test "no program includes a file of another" {
	cd "$BATS_TEST_DIRNAME/../../cmd"
	found=$(grep -r '^#include "\.\.' . || true)
	echo "$found"
	[[ -z $found ]]
}
