#include "compiler/assembler/inspect.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/map.h"

// From sm_70 on. NVIDIA does not document the encoding; these are as its disassembler shows them.
enum { INSTRUCTION_BYTES = 16, OPCODE_MASK = 0xFFF, OPCODE_NOP = 0x918, OPCODE_BRA = 0x947 };

// The text that follows `words`, or NULL.
static const char *after(const char *text, const char *words) {
  const char *found = text ? strstr(text, words) : NULL;
  return found ? found + strlen(words) : NULL;
}

static td_machine_code *find_kernel(const td_map *by_symbol, const char *text) {
  return td_map_get(by_symbol, text, strcspn(text, "'( \n"));
}

// ---- The cubin ----

static unsigned opcode_at(const uint8_t *code, uint64_t number) {
  const uint8_t *instruction = code + number * INSTRUCTION_BYTES;
  return (instruction[0] | (unsigned)instruction[1] << 8) & OPCODE_MASK;
}

// A kernel ends in a jump to itself, and in padding.
static uint64_t count_instructions(const uint8_t *code, uint64_t bytes) {
  uint64_t count = bytes / INSTRUCTION_BYTES;
  while (count && opcode_at(code, count - 1) == OPCODE_NOP) count--;
  return count - (count && opcode_at(code, count - 1) == OPCODE_BRA);
}

static Elf64_Shdr section_at(const uint8_t *cubin, const Elf64_Ehdr *header, size_t number) {
  Elf64_Shdr section;
  memcpy(&section, cubin + header->e_shoff + number * sizeof section, sizeof section);
  return section;
}

static void read_cubin(ProtobufCBinaryData cubin, const td_map *by_symbol) {
  static const char prefix[] = ".text.";
  Elf64_Ehdr header;
  if (cubin.len < sizeof header || memcmp(cubin.data, ELFMAG, SELFMAG) != 0) return;
  memcpy(&header, cubin.data, sizeof header);
  for (size_t i = 0; i < header.e_shnum; i++) {
    Elf64_Shdr section = section_at(cubin.data, &header, i), names = section_at(cubin.data, &header, header.e_shstrndx);
    const char *name = (const char *)cubin.data + names.sh_offset + section.sh_name;
    td_machine_code *kernel =
        strncmp(name, prefix, strlen(prefix)) ? NULL : find_kernel(by_symbol, name + strlen(prefix));
    if (kernel) kernel->instructions = count_instructions(cubin.data + section.sh_offset, section.sh_size);
  }
}

// ---- The texts ----

static uint64_t number_after(const char *text, const char *words) {
  text = after(text, words);
  return text ? strtoull(text, NULL, 10) : 0;
}

static void read_report(const char *report, const td_map *by_symbol) {
  while ((report = after(report, "Compiling entry function '"))) {
    td_machine_code *kernel = find_kernel(by_symbol, report);
    if (!kernel) continue;
    kernel->spilled_bytes = number_after(report, "bytes stack frame,");
    kernel->registers = number_after(report, ": Used ");
  }
}

// Whether the function that begins here jumps to a label above.
static bool jumps_back(td_arena *arena, const char *ptx) {
  td_map labels = {0};
  for (const char *line = ptx; line && *line != '}'; line = after(line, "\n")) {
    size_t length = strcspn(line, "\n");
    const char *label = memmem(line, length, "$L", 2);
    if (label == line) *td_map_slot(arena, &labels, label, strcspn(label, ":")) = &labels;
    if (label && label != line && td_map_get(&labels, label, strcspn(label, ";"))) return true;
  }
  return false;
}

static void read_ptx(td_arena *arena, const char *ptx, const td_map *by_symbol) {
  while ((ptx = after(ptx, ".entry "))) {
    td_machine_code *kernel = find_kernel(by_symbol, ptx);
    if (kernel) kernel->has_loops = jumps_back(arena, ptx);
  }
}

const td_machine_code *td_inspect_kernels(td_arena *arena, const Td__Plan *plan, const char *report) {
  td_machine_code *kernels = TD_NEW(arena, td_machine_code, plan->n_kernels);
  if (!plan->cubin.len) return kernels;
  td_map by_symbol = {0};
  for (size_t i = 0; i < plan->n_kernels; i++)
    *td_map_slot(arena, &by_symbol, plan->kernels[i]->symbol, strlen(plan->kernels[i]->symbol)) = &kernels[i];
  read_cubin(plan->cubin, &by_symbol);
  read_report(report, &by_symbol);
  read_ptx(arena, (const char *)plan->objects[0].data, &by_symbol);
  return kernels;
}
