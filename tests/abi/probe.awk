# Turns a vkferry.h into a C++ program that prints what a compiled client depends on, a fact a line.
# Compiled against another header, the same program prints that header's facts.
# "= n" must stay as it is, and ">= n" may grow.

BEGIN {
  print "#include <cstddef>\n#include <iostream>\n#include <typeinfo>\n#include <vkferry.h>"
  print "#define FACT(what, value) std::cout << what << ' ' << (value) << '\\n'"
  print "int main() {"
}

function type_of(label, expression) {
  printf "FACT(\"type(%s) =\", typeid(%s).name());\n", label, expression
}

/^#define VKF_/ {
  printf "FACT(\"%s %s\", %s);\n", $2, $2 ~ /^VKF_(MAX_|API_VERSION)/ ? ">=" : "=", $2
}

/^typedef struct .*\{$/ {
  struct = $3
  may_grow = 0
}

# A field, or the first line of a slot.
struct && /^  [a-zA-Z]/ {
  field = $0
  if (field ~ /\(\*/) sub(/\).*/, "", field)
  else sub(/[[;].*/, "", field)
  sub(/.*[ *]/, "", field)
  if (field == "struct_size") may_grow = 1
  printf "FACT(\"offset(%s.%s) =\", offsetof(%s, %s));\n", struct, field, struct, field
  type_of(struct "." field, "decltype(" struct "::" field ")")
}

struct && /^\}/ {
  printf "FACT(\"size(%s) %s\", sizeof(%s));\n", struct, may_grow ? ">=" : "=", struct
  printf "FACT(\"alignment(%s) =\", alignof(%s));\n", struct, struct
  struct = ""
}

/^typedef [^(]* Vkf[A-Za-z]*;/ || /^typedef .*\(\*Vkf/ {
  match($0, /Vkf[A-Za-z]*[;)]/)
  name = substr($0, RSTART, RLENGTH - 1)
  type_of(name, name " *")
}

/^[A-Za-z].*vkf_[a-z0-9_]*\(/ {
  match($0, /vkf_[a-z0-9_]*/)
  name = substr($0, RSTART, RLENGTH)
  type_of(name, "decltype(" name ")")
}

END { print "}" }
