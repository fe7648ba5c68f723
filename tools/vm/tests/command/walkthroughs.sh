# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The manual's walk-throughs, with their own commands.

# shellcheck disable=SC2154 # lib.sh sets "work".

# follow TITLE: runs the commands of a section, and prints what they print.
follow() {
	commands_of "$1" >"$work/steps"
	timeout 300 bash -e "$work/steps" 2>&1 </dev/null
}

finds_the_bug() {
	local output
	output=$(cd ../../.. && follow "Finding a bug that a card would find") ||
		{ echo "$output" && return 1; }
	matches "$output" 'The peer has "swordfish".?The peer has "".*'"$(
		)request 42: buffer-changed: *status 1"$'\n''The peer has "swordfish".?status 0'
}

finds_the_qp() {
	local output lossy pattern
	output=$(follow "Finding the QP that retransmits") || { echo "$output" && return 1; }
	echo "$output"
	# The second program is the one with the lossy peer.
	lossy=${output##*$'\n'QP } lossy=${lossy%% *}
	pattern="rox0 +1 +$lossy +RC +RTS +[0-9]+ +rox-stopwatch +192.0.2.12( +[^ ]+){4} +[1-9]"
	[[ $output =~ $pattern ]]
	pattern="rox0 +1 +$lossy +[0-9]+ +rox-stopwatch +tx_retransmitted_pkts +[1-9]"
	[[ $output =~ $pattern ]]
	pattern="rox2 +[0-9]+ +drop +rx .* [1-9][0-9]* +- +-"$'\n'
	[[ $output$'\n' =~ $pattern ]]
}

tests_a_program() {
	local output
	output=$(follow "Testing against a wrapping clock and a failing link") ||
		{ echo "$output" && return 1; }
	matches "$output" "*hours cannot be right*status 1*Wraps of the clock: [1-9]*$(
		)*retry counter exceeded*state*down*"
}

check "walk-through: a bug that a card would find" finds_the_bug
check "walk-through: the QP that retransmits" finds_the_qp
check "walk-through: a wrapping clock and a failing link" tests_a_program
