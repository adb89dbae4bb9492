/* The only work on an adapter that grows with the model's width: reading the members' factors,
 * their Gram matrix, and mixing them into the result's. */
#include <math.h>

#include "core/kernels/kernels.h"
#include "core/model/cast.h"
#include "pipelines/rounds/adapters/module.h"

static float *floats_of(const fx_stack *stack, size_t first_direction)
{
    return (float *)(void *)stack->floats.data +
           first_direction * stack->module->lengths[stack->side];
}

/* Directions as they are stored, seen with a column for each. */
static fx_matrix columns_of(const fx_stack *stack, size_t first, size_t count)
{
    size_t length = stack->module->lengths[stack->side];
    const float *values = floats_of(stack, first);
    return stack->side == FX_LEFT
               ? fx_matrix_of_floats(values, length, count)
               : fx_matrix_transposed(fx_matrix_of_floats(values, count, length));
}

static fx_status read_floats(fx_reader *reader, float *floats, fx_scratch *scratch, fx_error *err)
{
    const fx_tensor *tensor = reader->tensor;
    void *stored = fx_scratch_push(scratch, fx_chunk_size(tensor, 0));
    if (!stored)
        return fx_out_of_memory(err);
    for (uint64_t chunk = 0; chunk < fx_tensor_chunks(tensor); chunk++) {
        float *to = floats + chunk * FX_CHUNK_VALUES;
        FX_TRY(fx_reader_read(reader, chunk, tensor->dtype == FX_F32 ? to : stored, scratch, err));
        if (tensor->dtype != FX_F32)
            fx_cast(to, FX_F32, stored, tensor->dtype, fx_chunk_values(tensor, chunk));
    }
    return FX_OK;
}

fx_status fx_stack_load(fx_stack *stack, const fx_module *module, fx_side side, fx_scratch *scratch,
                        fx_error *err)
{
    *stack = (fx_stack){module, side, stack->floats, false};
    if (!fx_buf_room(&stack->floats, module->directions * module->lengths[side] * sizeof(float)))
        return fx_out_of_memory(err);
    fx_status st = FX_OK;
    for (size_t i = 0; st == FX_OK && i < module->count; i++) {
        const fx_member *member = &module->members[i];
        if (!member->rank)
            continue;
        fx_scratch_level mark = fx_scratch_mark(scratch);
        fx_reader *reader = NULL;
        st = fx_reader_new(&reader, member->model, member->factors[side], err);
        if (st == FX_OK) {
            stack->is_sequential |= reader->sequential;
            st = read_floats(reader, floats_of(stack, member->first), scratch, err);
        }
        fx_reader_free(reader);
        fx_scratch_rewind(scratch, mark);
    }
    return st;
}

fx_status fx_stack_gram(const fx_stack *stack, double *gram, fx_scratch *scratch, fx_error *err)
{
    const fx_module *module = stack->module;
    if (stack->side == FX_RIGHT) /* Its members' rows already follow one another. */
        return fx_matrix_gram(gram, columns_of(stack, 0, module->directions), scratch, err);

    size_t length = module->lengths[FX_LEFT];
    fx_scratch_level mark = fx_scratch_mark(scratch);
    float *all = fx_scratch_push(scratch, length * module->directions * sizeof *all);
    if (!all)
        return fx_out_of_memory(err);
    for (size_t row = 0; row < length; row++)
        for (const fx_member *each = module->members; each < module->members + module->count;
             each++)
            memcpy(all + row * module->directions + each->first,
                   floats_of(stack, each->first) + row * each->rank, each->rank * sizeof *all);
    fx_status st =
        fx_matrix_gram(gram, fx_matrix_of_floats(all, length, module->directions), scratch, err);
    fx_scratch_rewind(scratch, mark);
    return st;
}

/* A part of the result's factor, and the mixes for it. Both have a column for each direction. */
typedef struct {
    fx_matrix values, mix;
    size_t first_row;
} factor_part;

static fx_status add_random_directions(const fx_module *module, factor_part part,
                                       fx_scratch *scratch, fx_error *err)
{
    fx_matrix mix = fx_matrix_rows(part.mix, module->directions, module->rank);
    bool is_used = false;
    for (size_t i = 0; i < mix.rows * mix.columns; i++)
        is_used |= *(double *)fx_matrix_at(mix, i / mix.columns, i % mix.columns) != 0;
    if (!is_used)
        return FX_OK;
    size_t count = part.values.rows * module->rank, first = part.first_row * module->rank;
    float *random = fx_scratch_push(scratch, count * sizeof *random);
    if (!random)
        return fx_out_of_memory(err);
    double to_length_one = sqrt(3 / (double)module->lengths[module->anchor]);
    for (size_t i = 0; i < count; i++)
        random[i] = (float)(to_length_one * (fx_random_at(0, first + i) * 0x1p-31 - 1));
    return fx_matrix_multiply_add(part.values,
                                  fx_matrix_of_floats(random, part.values.rows, module->rank), mix,
                                  scratch, err);
}

static fx_status mix_part(const fx_stack *stack, factor_part part, fx_scratch *scratch,
                          fx_error *err)
{
    const fx_module *module = stack->module;
    for (const fx_member *each = module->members; each < module->members + module->count; each++) {
        if (each->share == 0) /* Its values need not be finite. */
            continue;
        fx_matrix theirs = columns_of(stack, each->first, each->rank);
        FX_TRY(fx_matrix_multiply_add(
            part.values, fx_matrix_rows(theirs, part.first_row, part.values.rows),
            fx_matrix_rows(part.mix, each->first, each->rank), scratch, err));
    }
    return add_random_directions(module, part, scratch, err);
}

/* It works out every stored row that the chunk has a value of. */
fx_status fx_stack_mix(const fx_stack *stack, const fx_tensor *factor, uint64_t chunk, void *values,
                       fx_scratch *scratch, fx_error *err)
{
    const fx_module *module = stack->module;
    size_t width = stack->side == FX_LEFT ? module->rank : module->lengths[FX_RIGHT];
    size_t first = chunk * FX_CHUNK_VALUES, count = fx_chunk_values(factor, chunk);
    size_t first_row = first / width, rows = (first + count - 1) / width + 1 - first_row;
    double *room = fx_scratch_push(scratch, rows * width * sizeof *room);
    if (!room)
        return fx_out_of_memory(err);
    memset(room, 0, rows * width * sizeof *room);

    fx_matrix stored = fx_matrix_of_doubles(room, rows, width);
    fx_matrix mix = fx_matrix_transposed(fx_module_mix(module, stack->side));
    FX_TRY(mix_part(stack,
                    stack->side == FX_LEFT
                        ? (factor_part){stored, mix, first_row}
                        : (factor_part){fx_matrix_transposed(stored),
                                        fx_matrix_columns(mix, first_row, rows), 0},
                    scratch, err));
    fx_cast(values, factor->dtype, room + first % width, FX_F64, count);
    return FX_OK;
}
