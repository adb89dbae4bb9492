/* The types that a tensor's values can have. */
#ifndef FX_CORE_MODEL_DTYPE_H
#define FX_CORE_MODEL_DTYPE_H

#include <stdbool.h>
#include <stddef.h>

/* These numbers are stored in files: add at the end only. */
typedef enum {
    FX_BOOL,
    FX_U8,
    FX_I8,
    FX_U16,
    FX_I16,
    FX_U32,
    FX_I32,
    FX_U64,
    FX_I64,
    FX_F16,
    FX_BF16,
    FX_F32,
    FX_F64,
    FX_C64,
    FX_C128,
    FX_F8_E5M2,
    FX_F8_E4M3,
    FX_F8_E5M2FNUZ,
    FX_F8_E4M3FNUZ,
    FX_F8_E8M0,
    FX_DTYPE_COUNT
} fx_dtype;

/* The values are NumPy's letters for these kinds. */
typedef enum {
    FX_KIND_BOOL = 'b',
    FX_KIND_UNSIGNED = 'u',
    FX_KIND_SIGNED = 'i',
    FX_KIND_FLOAT = 'f',
    FX_KIND_COMPLEX = 'c'
} fx_kind;

typedef struct {
    const char *name;    /* As PyTorch and NumPy spell it. */
    const char *aliases; /* Other spellings, separated by spaces. */
    fx_kind kind;
    size_t size;
} fx_dtype_info;

extern const fx_dtype_info fx_dtypes[FX_DTYPE_COUNT];

static inline const char *fx_dtype_name(fx_dtype dtype)
{
    return fx_dtypes[dtype].name;
}

static inline size_t fx_dtype_size(fx_dtype dtype)
{
    return fx_dtypes[dtype].size;
}

static inline bool fx_dtype_is_float(fx_dtype dtype)
{
    return fx_dtypes[dtype].kind == FX_KIND_FLOAT;
}

static inline bool fx_dtype_is_complex(fx_dtype dtype)
{
    return fx_dtypes[dtype].kind == FX_KIND_COMPLEX;
}

/* Takes a name or an alias, in any letter case. */
bool fx_dtype_find(const char *name, fx_dtype *dtype);

#endif
