/* The table of value types. */
#include "core/model/dtype.h"

#include "core/base/text.h"

const fx_dtype_info fx_dtypes[FX_DTYPE_COUNT] = {
    [FX_BOOL] = {"bool", "", FX_KIND_BOOL, 1},
    [FX_U8] = {"uint8", "u8", FX_KIND_UNSIGNED, 1},
    [FX_I8] = {"int8", "i8", FX_KIND_SIGNED, 1},
    [FX_U16] = {"uint16", "u16", FX_KIND_UNSIGNED, 2},
    [FX_I16] = {"int16", "i16", FX_KIND_SIGNED, 2},
    [FX_U32] = {"uint32", "u32", FX_KIND_UNSIGNED, 4},
    [FX_I32] = {"int32", "i32", FX_KIND_SIGNED, 4},
    [FX_U64] = {"uint64", "u64", FX_KIND_UNSIGNED, 8},
    [FX_I64] = {"int64", "i64", FX_KIND_SIGNED, 8},
    [FX_F16] = {"float16", "f16 fp16 half", FX_KIND_FLOAT, 2},
    [FX_BF16] = {"bfloat16", "bf16", FX_KIND_FLOAT, 2},
    [FX_F32] = {"float32", "f32 fp32 float", FX_KIND_FLOAT, 4},
    [FX_F64] = {"float64", "f64 fp64 double", FX_KIND_FLOAT, 8},
    [FX_C64] = {"complex64", "c64", FX_KIND_COMPLEX, 8},
    [FX_C128] = {"complex128", "c128", FX_KIND_COMPLEX, 16},
    [FX_F8_E5M2] = {"float8_e5m2", "f8_e5m2", FX_KIND_FLOAT, 1},
    [FX_F8_E4M3] = {"float8_e4m3fn", "f8_e4m3", FX_KIND_FLOAT, 1},
    [FX_F8_E5M2FNUZ] = {"float8_e5m2fnuz", "f8_e5m2fnuz", FX_KIND_FLOAT, 1},
    [FX_F8_E4M3FNUZ] = {"float8_e4m3fnuz", "f8_e4m3fnuz", FX_KIND_FLOAT, 1},
    [FX_F8_E8M0] = {"float8_e8m0fnu", "f8_e8m0", FX_KIND_FLOAT, 1},
};

bool fx_dtype_find(const char *name, fx_dtype *dtype)
{
    fx_label lower = fx_label_lower(name);
    for (int i = 0; i < FX_DTYPE_COUNT; i++) {
        if (fx_streq(lower.text, fx_dtypes[i].name) ||
            fx_word_in(lower.text, fx_dtypes[i].aliases)) {
            *dtype = (fx_dtype)i;
            return true;
        }
    }
    return false;
}
