// SPDX-License-Identifier: MIT OR Apache-2.0

//! The attributes of `peermem-harness`, which documents them.

use proc_macro::TokenStream;
use quote::quote;
use syn::punctuated::Punctuated;
use syn::{Expr, ItemFn, Meta, Token, parse_macro_input};

/// Registers a test.
///
/// The options are the fields of `Description`: `name = value`, or a bare name for `true`. A second
/// `needs` adds to the first.
#[proc_macro_attribute]
pub fn guest_test(options: TokenStream, function: TokenStream) -> TokenStream {
    let options = parse_macro_input!(options with Punctuated::<Meta, Token![,]>::parse_terminated);
    let function = parse_macro_input!(function as ItemFn);
    let name = &function.sig.ident;
    let settings = options.iter().map(|option| match option {
        Meta::Path(field) => quote!(test.#field = true;),
        Meta::NameValue(option) => match (&option.path, &option.value) {
            (
                field,
                value @ Expr::Lit(syn::ExprLit {
                    lit: syn::Lit::Int(_),
                    ..
                }),
            ) => {
                quote!(test.#field = #value;)
            }
            (field, value) if field.is_ident("needs") => quote!(test.needs.extend(#value);),
            (field, value) => quote!(test.#field = ::peermem_harness::Setting::convert(#value);),
        },
        Meta::List(list) => {
            syn::Error::new_spanned(list, "expected `name = value`").into_compile_error()
        }
    });
    quote! {
        #function
        ::peermem_harness::submit!(::peermem_harness::Test {
            path: concat!(module_path!(), "::", stringify!(#name)),
            configure: |#[allow(unused)] test| {
                #[allow(unused)]
                use ::peermem_harness::{Kernel::*, Means::*, NicKind::*, Profile::*};
                #(#settings)*
            },
            run: || ::peermem_harness::Outcome::into_result(#name()),
        });
    }
    .into()
}

fn hook(moment: &str, function: TokenStream) -> TokenStream {
    let function = parse_macro_input!(function as ItemFn);
    let name = &function.sig.ident;
    quote! {
        #function
        ::peermem_harness::submit!(::peermem_harness::Hook {
            moment: #moment,
            run: || ::peermem_harness::Outcome::into_result(#name()),
        });
    }
    .into()
}

/// Registers a function that runs once in each boot, before the first test.
#[proc_macro_attribute]
pub fn after_boot(_: TokenStream, function: TokenStream) -> TokenStream {
    hook("after-boot", function)
}

/// Registers a check that runs after each test, in a new process. Its failure is the test's.
#[proc_macro_attribute]
pub fn after_each(_: TokenStream, function: TokenStream) -> TokenStream {
    hook("after-each", function)
}
