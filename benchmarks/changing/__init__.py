"""Workloads whose shapes, slices or numbers keep changing. No round repeats an earlier one's."""

from benchmarks.changing import first_pass, lengths, loops, numbers

CHANGING = lengths.WORKLOADS | loops.WORKLOADS | first_pass.WORKLOADS | numbers.WORKLOADS
