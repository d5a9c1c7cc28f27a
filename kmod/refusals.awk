# SPDX-License-Identifier: GPL-2.0
# Lists each refusal of the uapi header with the errno that its comment starts with.
BEGIN { print "causes! {" }
match($0, /\/\* E[A-Z0-9]+[:.]/) { errno = substr($0, RSTART + 3, RLENGTH - 4) }
$1 ~ /^PEERMEM_REFUSAL_/ && $2 == "=" && $3 != "0," {
	print substr($1, length("PEERMEM_REFUSAL_") + 1) " = " $1 ", " errno ";"
	# A refusal whose comment names no errno does not compile.
	errno = ""
}
END { print "}" }
