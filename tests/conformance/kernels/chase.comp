// Follows pointers that are stored in the data, and adds up the values on the way.
#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 1) in;
layout(buffer_reference) buffer Node;
layout(buffer_reference, buffer_reference_align = 8) buffer Node { Node next; uint value; };
layout(buffer_reference, buffer_reference_align = 4) buffer Sum { uint value; };
layout(push_constant) uniform Args { Sum sum; Node head; uint count; };

void main() {
  Node node = head;
  uint total = 0;
  for (uint i = 0; i < count; i++) {
    total += node.value;
    node = node.next;
  }
  sum.value = total;
}
