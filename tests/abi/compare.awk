# Reads the lines of a frozen header's facts, each followed by the same fact of today's header.
$2 == "=" ? $3 "" != $6 "" : $3 + 0 > $6 + 0 {
  print $1 " was " $3 ", and is now " $6
  broken = 1
}

END { exit broken }
