#include "client/tensorctl/advice.h"

#include <stdlib.h>
#include <string.h>

// The first that fits counts.
static const struct {
  td_code code;
  const char *words, *advice;
} remedies[] = {
    {TD_NOT_FOUND, "cannot start a private server", "Install tensord, or name a running server with --server."},
    {TD_PERMISSION_DENIED, "belongs to another user", NULL},
    {TD_PERMISSION_DENIED, "cannot connect",
     "Name a server of your own with --server, or ask its operator to add you to its --socket-group."},
    {TD_UNAUTHENTICATED, "needs a token",
     "Give --token-file FILE, or set TENSORD_TOKEN_FILE.\n"
     "The server's operator makes that file with `tensord token add USER`."},
    {TD_UNAUTHENTICATED, "",
     "Check that the token file is for this server. Its operator makes a new one with `tensord token add USER`."},
    {TD_DEADLINE_EXCEEDED, "cannot connect", "Check that it is tensord that listens there."},
    {TD_DEADLINE_EXCEEDED, "in its time of", "Give a longer --timeout, or none."},
    {TD_UNAVAILABLE, "lost the server", "The server's log says why. `tensorctl status` shows whether it is back."},
    {TD_NOT_FOUND, "is published as", "`tensorctl ls` lists the names. Another user's is written USER:NAME."},
    {TD_NOT_FOUND, "has no device", "Name one that it has, or leave --device out to get the fastest."},
    {TD_UNIMPLEMENTED, "can profile", "Give --device cpu."},
    {TD_NOT_FOUND, ": cannot open", "Each array is a .npy file, even a scalar, as from np.save(path, np.float32(3))."},
    {TD_INVALID_ARGUMENT, "no .npy, .npz or",
     "Save the arrays with np.save or np.savez, or as safetensors. After `git clone`, a model needs `git lfs pull`."},
    {TD_INVALID_ARGUMENT, "but no .npz", "A checkpoint of PyTorch must be converted to safetensors first."},
    {TD_NOT_FOUND, "there is no client", "`tensorctl ps` lists the clients."},
    {TD_INVALID_ARGUMENT, "the file holds",
     "Nothing is converted: save the array with that type and shape, as in np.save(path, x.astype(...).reshape(...))."},
    {TD_OUT_OF_RANGE, "infeed",
     "Give an --infeed file for each array that the program reads, or feed its --queue more."},
    {TD_RESOURCE_EXHAUSTED, "are held of",
     "`tensorctl top` shows who holds memory, and `tensorctl explain PROGRAM` what a program needs.\n"
     "`tensord --help` has the limits that an operator can raise."},
    {TD_RESOURCE_EXHAUSTED, "the device allows",
     "`tensorctl explain PROGRAM` shows what needs it. `tensord --help` has the limits that an operator can raise."},
    {TD_INTERNAL, "", "This is a fault of tensord itself. Please report it, with the program and the server's log."},
};

static const char *advise_on_silence(const ctl_options *options) {
  const char *variable = getenv("TENSORD_SERVER");
  if (options->server) return "Check that tensord is running, and that this is an address that it has in --listen.";
  if (variable && *variable) return "That address is from TENSORD_SERVER. Start tensord there, or change or unset it.";
  return "Start a server with `tensord &`, or name one with --server or TENSORD_SERVER.";
}

static const char *find_advice(td_code code, const char *message, const ctl_options *options, ctl_command command) {
  if (code == TD_UNAVAILABLE && strstr(message, "cannot connect")) return advise_on_silence(options);
  if (code == TD_INVALID_ARGUMENT && strstr(message, "cannot connect") && strstr(message, "the address"))
    return "That address is from TENSORD_SERVER.";
  if (command == CTL_EXPLAIN && strstr(message, "has no device cuda"))
    return "With --gpu sm_80 in place of --device, explain needs no GPU.";
  for (size_t i = 0; i < TD_COUNT(remedies); i++) {
    if (remedies[i].code == code && strstr(message, remedies[i].words)) return remedies[i].advice;
  }
  return NULL;
}

td_status ctl_advise(td_status status, const ctl_options *options, ctl_command command) {
  const char *advice = find_advice(td_status_code(status), td_status_message(status), options, command);
  return advice ? td_status_append(status, "\n%s", advice) : status;
}
