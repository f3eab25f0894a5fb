/* Loads an export, launches it once, and prints the status and the message.
 *
 * SYMBOL is the export's, and ARGUMENTS names its arguments among `t` and `n`. The command line gives
 * those in turn: a tensor as "address type rank extent stride extent stride ..", or else a number. */
#include HEADER
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define JOIN(a, b) a##b
#define NAME(symbol, ending) JOIN(symbol, ending)

int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);

int main(int count, char **words) {
    tile_tensor t[8], *tensor = t;
    int64_t n[8], *number = n;
    for (int at = 1; at < count; at++) {
        char *text = words[at];
        if (!strchr(text, ' ')) {
            *number++ = strtoll(text, NULL, 10);
            continue;
        }
        tensor->address = strtoull(text, &text, 10);
        tensor->type = (tile_type)strtol(text, &text, 10);
        tensor->rank = (int)strtol(text, &text, 10);
        for (int axis = 0; axis < tensor->rank; axis++) {
            tensor->shape[axis] = strtoll(text, &text, 10);
            tensor->strides[axis] = strtoll(text, &text, 10);
        }
        tensor++;
    }

    NAME(SYMBOL, _kernel) kernel;
    tile_error error = {0, ""};
    void *context;
    cuDevicePrimaryCtxRetain(&context, 0);
    if (!getenv("NO_CONTEXT")) cuCtxSetCurrent(context);
    tile_status status = NAME(SYMBOL, _load)(&kernel, &error);
    if (getenv("OTHER_CONTEXT")) cuCtxSetCurrent(&kernel);
    if (getenv("UNLOAD")) NAME(SYMBOL, _unload)(&kernel);
    if (status == TILE_OK) status = NAME(SYMBOL, _launch)(&kernel, (void *)77, ARGUMENTS, &error);
    NAME(SYMBOL, _unload)(&kernel);
    printf("%d %s", (int)status, error.message);
    return 0;
}
