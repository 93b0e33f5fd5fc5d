# Completion of mq's programs for fish.  The file is installed once for each
# program, so it starts by erasing what another copy has defined.

# Parse the line so far, and print the store given or else the operands.
function __mq_parsed -a part
    set -l words (commandline -opc)
    argparse -i s/store= timeout= j/json k/key= t/tag= H/header= q/queue= \
        g/group= F/format= linger= batch= flush= K/key-from= T/tag-from= \
        d/delimiter= m/max= since= until= i/id n/dry-run \
        u/unique= U/unique-from= delay= at= txn= older= idle= stuck= replicas= \
        f/follow 0/null w/whole z/compress p/print-id -- $words[2..] 2>/dev/null
    or return
    if test $part = store
        string replace -r -- '^~/' "$HOME/" $_flag_store
    else
        string match -rv -- '^-.' $argv
    end
end

# Do the operands so far, each followed by a blank, match the expression?
function __mq_after -a pattern
    set -l operands (__mq_parsed operands)' '
    string match -qr -- "^$pattern\$" (string join '' -- $operands '')
end

function __mq_names -a kind
    mq-$kind list --timeout 1s --store=(__mq_parsed store) 2>/dev/null |
        string replace -r ' .*' '' | tail -n +2
end

function __mq_in_command
    contains -- -- (commandline -opc)
end

function __mq_command
    set -l words (commandline -opc)
    set -e words[1..(contains -i -- -- $words)]
    set words (string escape -- $words) (commandline -ct)
    complete --do-complete="$words"
end

set -l program
for program in mq-ack mq-append mq-check mq-elect mq-gc mq-group mq-http mq-index \
    mq-mqtt mq-names mq-pipe mq-query mq-replicate mq-serve mq-stat mq-stomp mq-tail \
    mq-tls mq-topic mq-txn mq-user mq-work
    complete -c $program -e
    complete -c $program -f
    complete -c $program -s s -l store -xa '(__fish_complete_directories)' -d 'Use this store'
    test $program = mq-work
    or complete -c $program -l timeout -x -d 'Wait so long for a lock, server or replica'
    complete -c $program -l help -d 'Print a summary of the options'
    complete -c $program -l version -d 'Print the version'
end

for program in mq-pipe mq-tail mq-txn mq-work
    complete -c $program -n __mq_in_command -a '(__mq_command)'
end

for program in mq-append mq-pipe
    complete -c $program -s k -l key -x -d 'Give every message this key'
    complete -c $program -s t -l tag -x -d 'Give every message this tag'
    complete -c $program -s K -l key-from -x -d 'Take each key from a field, .path or /regex/'
    complete -c $program -s T -l tag-from -x -d 'Take each tag from a field, .path or /regex/'
    complete -c $program -s d -l delimiter -x -d 'Fields end at this, not at blanks'
    complete -c $program -s H -l header -x -d 'Give every message this header'
    complete -c $program -s z -l compress -d 'Compress with zstd'
    complete -c $program -l replicas -x -d 'Wait until so many replicas hold it'
end

complete -c mq-ack -l nack -d 'Offer the message again'
complete -c mq-ack -l delay -x -d 'Offer it only after so long'
complete -c mq-ack -l extend -x -d 'Have the lease end so long from now'

complete -c mq-append -n '__mq_after ""' -a '(__mq_names topic)'
complete -c mq-append -n '__mq_after ".+"' -F
complete -c mq-append -s 0 -l null -d 'Messages end in NUL, not newline'
complete -c mq-append -s w -l whole -d 'Each input is one message'
complete -c mq-append -s j -l json -d 'Each line is a JSON envelope'
complete -c mq-append -l strict -d 'Refuse a last line that has no newline'
complete -c mq-append -s u -l unique -x -d 'Store nothing if this id was stored of late'
complete -c mq-append -s U -l unique-from -x -d 'Take each unique id from a field, .path or /regex/'
complete -c mq-append -l delay -x -d 'Deliver only after so long'
complete -c mq-append -l at -xa tomorrow -d 'Deliver only from this time'
complete -c mq-append -l txn -xa '(__mq_names txn)' -d 'Deliver only once this is committed'
complete -c mq-append -s q -l queue -x -d 'Store in this queue'
complete -c mq-append -l linger -x -d 'Wait so long for a fuller batch'
complete -c mq-append -l batch -x -d 'Most messages in a batch'
complete -c mq-append -l flush -xa 'none async sync' -d 'Flush level'
complete -c mq-append -s p -l print-id -d 'Print each id once it is acknowledged'
complete -c mq-append -s v -l verbose -d 'Count what was stored, and the duplicates'

complete -c mq-check -l repair -d 'Step over damage, saving its bytes'
complete -c mq-check -l dump -d 'Print a line for each frame'

complete -c mq-elect -l etcd -x -d 'The members of etcd'
complete -c mq-elect -l broker -x -d 'The broker group'
complete -c mq-elect -l advertise -x -d 'Where this node is served'
complete -c mq-elect -l name -x -d 'What to call this node'
complete -c mq-elect -l learner -d 'Copy, but be neither waited for nor elected'
complete -c mq-elect -l lease -x -d 'Hold an election after so long a silence'
complete -c mq-elect -l max-lag -x -d 'Wait so long for a replica'
complete -c mq-elect -l status -d 'List the nodes'
complete -c mq-elect -l switch-to -x -d 'Make that node the primary'
complete -c mq-elect -l force -d 'Even if it may lack acknowledged writes'
complete -c mq-elect -l etcd-prefix -x -d 'Keep the keys under this'
complete -c mq-elect -l etcd-ca -rF -d 'The authorities for the certificates of etcd'
complete -c mq-elect -l etcd-cert -rF -d 'A certificate to show etcd'
complete -c mq-elect -l etcd-key -rF -d 'Its private key'
complete -c mq-elect -l etcd-user -x -d 'Log in to etcd as this user'
complete -c mq-elect -l etcd-password-file -rF -d 'With this password'
complete -c mq-elect -s j -l json -d 'List them as JSON Lines'

complete -c mq-gc -l max-age -xa 'forever consumed' -d 'Expire what is older'
complete -c mq-gc -l max-size -xa unlimited -d 'Expire the oldest of a larger topic'
complete -c mq-gc -l drop-unread -d 'Expire even what a group has not read'
complete -c mq-gc -l pack-after -x -d 'Compress segments that are older'
complete -c mq-gc -s n -l dry-run -d 'Only report what would be done'
complete -c mq-gc -s v -l verbose -d 'Report what was done'
complete -c mq-gc -s j -l json -d 'Report in JSON Lines, not a table'

complete -c mq-group -n '__mq_after ""' -a 'list show seek redrive delete'
complete -c mq-group -n '__mq_after "(show|seek|redrive|delete) "' -a '(__mq_names group)'
complete -c mq-group -n '__mq_after "seek [^ ]+ "' -a '(__mq_names topic)'
complete -c mq-group -n '__mq_after "seek [^ ]+ [^ ]+ "' -a 'earliest latest current now today yesterday'
complete -c mq-group -s q -l queue -x -d 'Seek in this queue only'
complete -c mq-group -s n -l dry-run -d 'Only print where seek would go'
complete -c mq-group -s j -l json -d 'Print JSON Lines, not a table'

complete -c mq-index -s f -l follow -d 'Go on indexing keys as messages come'
complete -c mq-index -l rebuild -d 'Make every derived file again'

complete -c mq-pipe -n '__mq_after "([^ ]+ )?"; and not __mq_in_command' -a '(__mq_names topic)'
complete -c mq-pipe -s g -l group -xa '(__mq_names group)' -d 'Resume at the cursor of a group, and move it'
complete -c mq-pipe -s f -l follow -d 'Wait for more'
complete -c mq-pipe -l idle -x -d 'Follow until there is so long a silence'
complete -c mq-pipe -l batch -x -d 'Run the filter once for so many messages'
complete -c mq-pipe -l stuck -x -d 'Yield the queues after so long frozen'
complete -c mq-pipe -l flush -xa 'none async sync' -d 'Flush level'
complete -c mq-pipe -s 0 -l null -d 'Messages end in NUL, in and out'
complete -c mq-pipe -s j -l json -d 'Messages are JSON envelopes, in and out'

complete -c mq-query -n '__mq_after ""; and not __fish_contains_opt -s i id' -a '(__mq_names topic)'
complete -c mq-query -s k -l key -x -d 'Find the messages with this key'
complete -c mq-query -l key-base64 -x -d 'Find the messages with this key, in base64'
complete -c mq-query -s i -l id -d 'The operands are ids'
complete -c mq-query -l since -xa 'now today yesterday' -d 'Only those stored from this time'
complete -c mq-query -l until -xa 'now today yesterday' -d 'Only those stored up to this time'

for program in mq-query mq-tail
    complete -c $program -s m -l max -x -d 'Stop after so many messages'
    complete -c $program -s 0 -l null -d 'End each message with NUL'
    complete -c $program -s w -l whole -d 'Put nothing after each message'
    complete -c $program -s j -l json -d 'Print JSON envelopes'
    complete -c $program -s F -l format -x -d 'Print by a template'
end

complete -c mq-replicate -a '(__fish_complete_directories)'
complete -c mq-replicate -s f -l follow -d 'Go on copying as the source grows'
complete -c mq-replicate -l demote -d 'In doubt, set aside what only the target has'
complete -c mq-replicate -l reseed -d 'Copy everything afresh'
complete -c mq-replicate -l name -x -d 'What the source is to call the replica'
complete -c mq-replicate -l primary -xa '(__fish_complete_directories)' -d 'Where the replica is to send writers'
complete -c mq-replicate -l term -x -d 'For mq-elect: the source is the primary of this term'
complete -c mq-replicate -l promote -d 'Make the store the primary'
complete -c mq-replicate -l forget -x -d 'Keep nothing for this replica'

for program in mq-http mq-mqtt mq-names mq-serve mq-stomp
    complete -c $program -l plaintext -d 'Take secrets off loopback without TLS'
end

for program in mq-http mq-mqtt mq-stomp
    complete -c $program -l flush -xa 'none async sync' -d 'Flush level before an acknowledgement'
end

complete -c mq-serve -s l -l listen -rF -d 'Listen at a path, or at HOST:PORT'
complete -c mq-serve -l stdio -d 'Serve one client on standard input and output'
complete -c mq-serve -l user -x -d 'Take that client for this user'
complete -c mq-serve -l access -rF -d 'The users and their rights'
complete -c mq-serve -l tls-cert -rF -d 'Speak TLS, with this certificate'
complete -c mq-serve -l tls-key -rF -d 'Its private key'
complete -c mq-serve -l tls-ca -rF -d 'The authorities for client certificates'
complete -c mq-serve -l max-connections -x -d 'Refuse clients past so many'
complete -c mq-serve -l idle-exit -x -d 'Exit after so long without a client'
complete -c mq-serve -l read-only -d 'Refuse every change to the store'
complete -c mq-serve -l names -x -d 'Register with these name servers'
complete -c mq-serve -l broker -x -d 'As a node of this broker group'
complete -c mq-serve -l advertise -x -d 'That clients reach here'

complete -c mq-http -s l -l listen -rF -d 'Listen at a path, or at HOST:PORT'
complete -c mq-http -l access -rF -d 'The users and their rights'
complete -c mq-http -l tls-cert -rF -d 'Speak TLS, with this certificate'
complete -c mq-http -l tls-key -rF -d 'Its private key'
complete -c mq-http -l tls-ca -rF -d 'The authorities for client certificates'
complete -c mq-http -l max-connections -x -d 'Refuse clients past so many'
complete -c mq-http -l idle-exit -x -d 'Exit after so long without a client'
complete -c mq-http -l host -x -d 'Answer to this name without a login'
complete -c mq-http -l client-timeout -x -d 'Drop a client that is so slow'
complete -c mq-http -l max-buffered -x -d 'Memory for all large bodies'

complete -c mq-mqtt -s l -l listen -rF -d 'Listen at a path, or at HOST:PORT'
complete -c mq-mqtt -l access -rF -d 'The users and their rights'
complete -c mq-mqtt -l tls-cert -rF -d 'Speak TLS, with this certificate'
complete -c mq-mqtt -l tls-key -rF -d 'Its private key'
complete -c mq-mqtt -l tls-ca -rF -d 'The authorities for client certificates'
complete -c mq-mqtt -l max-connections -x -d 'Refuse clients past so many'
complete -c mq-mqtt -l idle-exit -x -d 'Exit after so long without a client'
complete -c mq-mqtt -l name -x -d 'Keep state in the topic mq-mqtt.NAME'
complete -c mq-mqtt -l max-packet -x -d 'Refuse larger packets'
complete -c mq-mqtt -l max-retained -x -d 'Memory for retained messages'

complete -c mq-stomp -s l -l listen -rF -d 'Listen at a path, or at HOST:PORT'
complete -c mq-stomp -l access -rF -d 'The users and their rights'
complete -c mq-stomp -l tls-cert -rF -d 'Speak TLS, with this certificate'
complete -c mq-stomp -l tls-key -rF -d 'Its private key'
complete -c mq-stomp -l tls-ca -rF -d 'The authorities for client certificates'
complete -c mq-stomp -l max-connections -x -d 'Refuse clients past so many'
complete -c mq-stomp -l idle-exit -x -d 'Exit after so long without a client'
complete -c mq-stomp -l attempts -x -d 'Then make it a dead letter'
complete -c mq-stomp -l backoff -x -d 'Wait to retry'
complete -c mq-stomp -l lease -x -d 'Keep a message so long if we die'
complete -c mq-stomp -l max-body -x -d 'Refuse a larger body'
complete -c mq-stomp -l max-transaction -x -d 'Memory for open transactions'
complete -c mq-stomp -l max-subscriptions -x -d 'Refuse subscriptions past so many'

complete -c mq-tls -l cluster -x -d 'Fall back on the credentials of this cluster'

complete -c mq-names -s l -l listen -rF -d 'Listen at a path, or at HOST:PORT'
complete -c mq-names -l access -rF -d 'The users and their rights'
complete -c mq-names -l tls-cert -rF -d 'Speak TLS, with this certificate'
complete -c mq-names -l tls-key -rF -d 'Its private key'
complete -c mq-names -l tls-ca -rF -d 'The authorities for client certificates'
complete -c mq-names -l max-connections -x -d 'Refuse clients past so many'
complete -c mq-names -l warm-up -x -d 'Allow the brokers so long to register'
complete -c mq-names -l list -d 'Print what a name server knows'
complete -c mq-names -s t -l topic -xa '(__mq_names topic)' -d 'List the groups that hold such topics'
complete -c mq-names -s j -l json -d 'List as JSON, an object a line'
complete -c mq-names -l forget -x -d 'Retire a group that has been stopped'

complete -c mq-stat -a '(__mq_names topic)'
complete -c mq-stat -s j -l json -d 'Print JSON Lines, not tables'
complete -c mq-stat -l prometheus -d 'Print Prometheus metrics'
complete -c mq-stat -l watch -d 'Keep showing the figures as they change'
complete -c mq-stat -l interval -x -d 'Watch so often'
complete -c mq-stat -l max-lag -x -d 'Exit 1 if a group is further behind'

for program in mq-tail mq-work
    complete -c $program -n 'not __mq_in_command' -a '(__mq_names topic)'
    complete -c $program -s f -l follow -d 'Wait for more'
    complete -c $program -l idle -x -d 'Follow until there is so long a silence'
    complete -c $program -s q -l queue -x -d 'Only this queue'
    complete -c $program -s t -l tag -x -d 'Only messages with one of these tags'
    complete -c $program -s k -l key -x -d 'Only messages with this key'
    complete -c $program -l key-base64 -x -d 'Only messages with this key, in base64'
    complete -c $program -s H -l header -x -d 'Only messages with this header'
end

complete -c mq-tail -s g -l group -xa '(__mq_names group)' -d 'Resume at the cursor of a group, and commit'
complete -c mq-tail -s n -l last -x -d 'Start so many messages before the end'
complete -c mq-tail -s o -l offset -x -d 'Start at this offset'
complete -c mq-tail -l since -xa 'now today yesterday' -d 'Start at this time'
complete -c mq-tail -l until -xa 'now today yesterday' -d 'Stop after this time'
complete -c mq-tail -l peek -d 'Never commit'
complete -c mq-tail -l at-most-once -d 'Commit before printing'
complete -c mq-tail -l settle -x -d 'Trust a reader that lives so long'
complete -c mq-tail -l stuck -x -d 'Yield the queues after so long stuck'
complete -c mq-tail -l lease -x -d 'Lease each message, for mq-ack to settle'
complete -c mq-tail -l attempts -x -d 'Leases before a message is dead'
complete -c mq-tail -l flush -xa 'none async sync' -d 'Flush level of commits'
complete -c mq-tail -l batch -x -d 'Run the command once for so many messages'

complete -c mq-topic -s j -l json -d 'Print JSON Lines, not a table'
complete -c mq-topic -n '__mq_after ""' -a 'list create set show delete defaults'
complete -c mq-topic -n '__mq_after "(set|show|delete) "' -a '(__mq_names topic)'
complete -c mq-topic -n '__mq_after "((create|set) .+|defaults .*)"' \
    -a 'queues= flush={none,async,sync} replicas= compress={yes,no} max-age= max-size= unread={keep,drop} max-message= unique-window='
complete -c mq-topic -n '__mq_after "(create|set) .+"' -a 'brokers='
complete -c mq-topic -n '__mq_after "defaults .*"' -a 'segment-size= min-free= auto-create={yes,no}'

complete -c mq-txn -n '__mq_after ""' -a 'list commit abort resolve'
complete -c mq-txn -n '__mq_after "(commit|abort) "' -a '(__mq_names txn)'
complete -c mq-txn -l older -x -d 'Only those that have been open so long'
complete -c mq-txn -s j -l json -d 'Print JSON Lines, not a table'

complete -c mq-user -n '__mq_after ""' -a 'add renew remove list'
complete -c mq-user -n '__mq_after "(add|renew|remove|list) "' -F
complete -c mq-user -l no-secret -d 'Add a user who logs in another way'
complete -c mq-user -s j -l json -d 'Print JSON Lines, not a table'

complete -c mq-work -s g -l group -xa '(__mq_names group)' -d 'Share the messages with this group'
complete -c mq-work -s m -l max -x -d 'Stop after so many attempts'
complete -c mq-work -s P -l parallel -x -d 'Run so many commands at once'
complete -c mq-work -l ordered -d 'One message of a queue at a time'
complete -c mq-work -l timeout -x -d 'End an attempt that takes longer'
complete -c mq-work -l kill-after -x -d 'Follow SIGTERM with SIGKILL'
complete -c mq-work -l attempts -x -d 'Attempts before a message is dead'
complete -c mq-work -l backoff -x -d 'First wait before a retry'
complete -c mq-work -l lease -x -d 'Keep a message so long after a crash'
complete -c mq-work -l coprocess -d 'One command answers each line'
complete -c mq-work -l window -x -d 'Messages that a coprocess may have at once'
complete -c mq-work -s 0 -l null -d 'End each body with NUL'
complete -c mq-work -s j -l json -d 'Give JSON envelopes'
complete -c mq-work -l flush -xa 'none async sync' -d 'Flush level of results'
