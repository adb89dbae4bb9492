/* The zstd stage. lossless.c and exact_difference.c do the work. */
#include "pipelines/coding/exact_difference.h"
#include "pipelines/stages/narrow.h"

enum { LEVEL, NARROW };
enum { VERSION_WHOLE = 1, VERSION_DIFFERENCES };

static const fx_setting settings[] = {
    [LEVEL] = {"level", FX_SETTING_INTEGER, 1, 22, FX_LOSSLESS_DEFAULT_LEVEL,
               "zstd's effort on sparse, repeated and integer data", .recorded = true},
    [NARROW] = FX_NARROW_SETTING,
};

static fx_status forward(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    int level =
        coding->in_haste ? FX_LOSSLESS_HASTY_LEVEL : (int)coding->step->values[LEVEL].number;
    if (!coding->has_values)
        return fx_lossless_encode_bytes(in, level, out, coding->scratch, err);
    return fx_exact_encode(in, coding->base, coding->tensor->dtype, level, out, coding->scratch,
                           err);
}

static fx_status backward(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    if (!coding->has_values)
        return fx_lossless_decode_bytes(in, out, coding->scratch, err);
    const void *base = coding->version >= VERSION_DIFFERENCES ? coding->base : NULL;
    return fx_exact_decode(in, base, coding->tensor->dtype, out, coding->scratch, err);
}

const fx_stage fx_stage_zstd = {
    .name = "zstd",
    .class_name = "ZstdPipeline",
    .summary = "lossless: byte planes and zstd",
    .workspace_settings = "narrow=true",
    FX_SETTINGS(settings),
    .stored_dtype = fx_narrowed_dtype,
    .codec = &(const fx_codec){.id = 1,
                               .newest_version = VERSION_DIFFERENCES,
                               .takes_base = true,
                               .order = 2,
                               .order_reason = "encrypted data does not compress",
                               .overhead = 1,
                               .forward = forward,
                               .backward = backward},
};
