//! `improve`: one turn of the loop, from ratings to a promotion.
