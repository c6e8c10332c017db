# Fixes one file of the Thrift compiler's Rust output. docs/internals/protocol.md gives the reasons.

# The wire type that a field's first statement reads.
function wire_type(statement) {
  if (statement ~ /read_from_in_protocol/) return "Struct"
  if (statement ~ /read_(string|bytes)\(/) return "String"
  if (statement ~ /read_list_begin\(/) return "List"
  if (statement ~ /read_map_begin\(/) return "Map"
  if (statement ~ /read_bool\(/) return "Bool"
  if (statement ~ /read_i8\(/) return "I08"
  if (statement ~ /read_i16\(/) return "I16"
  if (statement ~ /read_i32\(/) return "I32"
  if (statement ~ /read_i64\(/) return "I64"
  print "fix.awk: no wire type is known for:" statement > "/dev/stderr"
  exit 1
}

# The blocking clients and processors go: the shim dispatches by itself.
/^\/\/ .* service (client|processor)$/ { dropping = 1 }
/^\/\/ [A-Za-z]+(Args|Result)$/ { dropping = 0 }
dropping { next }

# So does ok_or, which leaves the two methods of TSerializable in each private impl.
/^  fn ok_or/ { in_ok_or = 1 }
in_ok_or { in_ok_or = ($0 != "  }"); next }
/^impl [A-Za-z]+(Args|Result) \{$/ { sub(/^impl/, "impl TSerializable for") }

/^struct / { print "pub " $0; in_private_struct = 1; next }
in_private_struct { if ($0 == "}") in_private_struct = 0; else sub(/^  /, "  pub ") }

# `neg1` would be a binding that matches every id. The guard skips a field of the wrong type.
/^ +(neg)?[0-9]+ => \{$/ {
  id = $1
  sub(/neg/, "-", id)
  getline statement
  print "        " id " if field_ident.field_type == TType::" wire_type(statement) " => {"
  print statement
  next
}

# A list's declared length is no reason to allocate.
{ sub(/Vec::with_capacity\(list_ident\.size as usize\)/, "Vec::new()") }

{ sub(/^use crate::/, "use super::"); print }
