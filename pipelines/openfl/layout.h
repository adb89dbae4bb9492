/* OpenFL's own pipelines. Their layouts are fixed, hold float32 only, and cannot be chained. */
#ifndef FX_PIPELINES_OPENFL_LAYOUT_H
#define FX_PIPELINES_OPENFL_LAYOUT_H

#include "pipelines/pipeline.h"

enum { FX_LAYOUT_MAX_ENTRIES = 3 };

typedef struct {
    fx_reader reader;
    const fx_record *record;
} fx_layout_reader;

typedef struct {
    fx_metadata *metadata; /* The first entry has the shape already. */
    fx_buf data;
    fx_arena arena;     /* For what the metadata points to. */
    bool wants_decoded; /* Asks `forward` to leave the values as a reader will get them. */
    double promised_db; /* Optional, from `forward`: the SNR that its setting gives weights. */
} fx_layout_output;

/* How many floats `forward` may use in place: the values, and then room for padding. */
static inline size_t fx_layout_room(size_t count)
{
    return count + count / 10 + 16;
}

/* About what the best fixed quantizer makes of normal values. */
static inline double fx_layout_db_at(double bits)
{
    return 6 * bits - 4;
}

typedef struct fx_layout {
    size_t entries; /* Of metadata. */
    /* Tells the layouts with that many entries apart; a file does not name its pipeline. */
    bool (*matches)(const fx_record *record);
    /* Checks a record against its shape without reading its data, and notes in `step` the settings
     * that show in it. */
    fx_status (*check)(const fx_record *record, const fx_tensor *tensor, fx_step *step,
                       fx_error *err);
    fx_status (*open)(fx_layout_reader *reader, const fx_record *record, fx_error *err);
    /* May overwrite the values. NULL if they are stored as they are. */
    fx_status (*forward)(const fx_step *step, const fx_tensor *tensor, float *values,
                         fx_layout_output *out, const fx_context *ctx, fx_error *err);
    /* Optional: a stage whose layout this one writes too, and for up to how many values. */
    const fx_stage *includes;
    uint64_t (*includes_up_to)(const fx_step *step);
} fx_layout;

/* Finds the stage that wrote a record, and checks the record. */
fx_status fx_layout_recognise(const fx_record *record, const fx_tensor *tensor, fx_step *step,
                              fx_error *err);

/* The check that a record holds one float32 for each value. */
fx_status fx_layout_check_plain(const fx_record *record, const fx_tensor *tensor, fx_step *step,
                                fx_error *err);

#define FX_DAMAGED_OR_CUSTOM                                                                    \
    "the file is damaged, or a custom pipeline packed it, which only its own Python class can " \
    "undo"

/* One NaN would spoil a whole codebook or slice. */
fx_status fx_layout_require_finite(const fx_step *step, const float *values, size_t count,
                                   fx_error *err);
/* Repeatable, and still different for each tensor and each site. */
uint32_t fx_layout_seed(double seed, const float *values, size_t count);

/* Runs the step's `forward`. These layouts have no place for a value that must stay exact, so this
 * refuses to ruin a variance, integers or a mask, and warns of a weight that comes out badly. */
fx_status fx_layout_forward(const fx_step *step, const fx_tensor *tensor, float *values,
                            fx_layout_output *out, const fx_context *ctx, fx_error *err);

#endif
