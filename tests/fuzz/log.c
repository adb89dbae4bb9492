/* The target for a history's log. */
#include "pipelines/rounds/history/log.h"

#include "core/base/encoding.h"
#include "tests/fuzz/fuzz.h"

static void read_log(fx_span text)
{
    fx_history h = {0};
    fx_error err;
    promise(fx_log_take(&h, text, &err) == fx_check_encoding(fx_without_bom(text), &err));
    promise(h.log_size <= text.size);
    for (size_t i = 0; i < h.count; i++) {
        const fx_round *round = &h.rounds[i];
        promise(fx_history_numbered(&h, round->number) == round && round->base < round->number);
        promise(round->time && round->file_hash && !strchr(round->file, '/'));
        promise(fx_history_find(&h, round->round, 0));
        promise(!round->base || fx_history_depth(&h, round) > 0);
    }
    fx_history_release(&h);
}

/* No fuzzer finds a line's hash, so the input is also read with one added to each line. */
void fuzz_log(fx_span input)
{
    fx_buf hashed = {0};
    for (size_t start = 0, end = 0; start < input.size; start = ++end) {
        while (end < input.size && input.data[end] != '\n')
            end++;
        fx_span line = {input.data + start, end - start};
        fx_buf_append(&hashed, line.data, line.size);
        fx_buf_printf(&hashed, " hash=%s\n", fx_log_hash(line).text);
    }
    promise(!hashed.failed);
    read_log(input);
    read_log(fx_buf_span(&hashed));
    fx_buf_release(&hashed);
}
