# Turns the C header that `-v header` names into a C++ program that prints what a compiled client depends on, a fact a line.
# Compiled against another header, the same program prints that header's facts.
# "= n" must stay as it is, and ">= n" may grow.

BEGIN {
  print "#include <cstddef>\n#include <iostream>\n#include <typeinfo>\n#include <" header ">"
  print "#define FACT(what, value) std::cout << what << ' ' << (value) << '\\n'"
  print "int main() {"
}

function type_of(label, expression) {
  printf "FACT(\"type(%s) =\", typeid(%s).name());\n", label, expression
}

# The layer's VKF_CUDA_* and its renaming of functions are no constants.
/^#define VKF_/ && !/VKF_CUDA_/ || /^#define cuda[A-Za-z]* -?[0-9]/ {
  printf "FACT(\"%s %s\", %s);\n", $2, $2 ~ /^VKF_(MAX_|API_VERSION)/ ? ">=" : "=", $2
}

/^  cuda[A-Za-z0-9]* = / { printf "FACT(\"%s =\", %s);\n", $1, $1 }

/^typedef (struct|union) .*\{$/ {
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

/^typedef [^(]* Vkf[A-Za-z]*;/ || /^typedef .*\(\*(Vkf|cuda)/ {
  match($0, /(Vkf|cuda)[A-Za-z_]*[;)]/)
  name = substr($0, RSTART, RLENGTH - 1)
  type_of(name, name " *")
}

/^[A-Za-z][^(]*[ *](vkf_|cuda)[A-Za-z0-9_]*\(/ && !/^static / {
  match($0, /[A-Za-z0-9_]*\(/)
  name = substr($0, RSTART, RLENGTH - 1)
  type_of(name, "decltype(" name ")")
}

END { print "}" }
