#include <stdbool.h>
#include <stdint.h>

/* Every export of this version has the same types, so a program may include many. */
#ifndef TILE_EXPORT_VERSION
#define TILE_EXPORT_VERSION 1

typedef enum {
    TILE_OK = 0,
    TILE_BAD_ARGUMENT = 1, /* The arguments do not suit the code. */
    TILE_BAD_DEVICE = 2,   /* The current context or its GPU does not suit it. */
    TILE_DRIVER_ERROR = 3  /* The driver refused a call. */
} tile_status;

typedef enum {
    TILE_BOOL = 1,
    TILE_I8, TILE_I16, TILE_I32, TILE_I64,
    TILE_U8, TILE_U16, TILE_U32, TILE_U64,
    TILE_E4M3, TILE_E5M2, TILE_F16, TILE_BF16, TILE_F32, TILE_F64
} tile_type;

typedef struct {
    uint64_t address; /* The CUdeviceptr of element 0. */
    tile_type type;
    int rank;
    int64_t shape[6];
    int64_t strides[6]; /* In elements. */
} tile_tensor;

/* The programs on each axis. An axis that is not used has 1. */
typedef struct {
    int64_t x, y, z;
} tile_grid;

typedef struct {
    int driver_status; /* The CUresult behind TILE_DRIVER_ERROR, or else 0. */
    char message[1024];
} tile_error;

/* The launcher's own. */
typedef struct {
    void *context, *module, *function;
    int device;
    int64_t resident_blocks;
} tile_loaded;

#elif TILE_EXPORT_VERSION != 1
#error "These kernels were exported in different formats: export them with one release of Tile."
#endif
