// An encoder's batch, as step.rs writes it.
#pragma once
#include "common.cuh"

struct EncoderRow {
    int position;
    int token_type;
};

// The rows of one sequence.
struct RowRange {
    int start;
    int end;
};
