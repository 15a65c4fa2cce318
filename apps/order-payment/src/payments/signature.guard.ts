import { Inject, Injectable, UnauthorizedException } from '@nestjs/common';
import type { CanActivate, ExecutionContext, RawBodyRequest } from '@nestjs/common';
import type { Request } from 'express';
import { CONFIG } from '../config.js';
import type { Config } from '../config.js';
import { isAuthentic } from './signature.js';

/** Runs before any lock is taken, so an unsigned request cannot keep an order busy. */
@Injectable()
export class SignatureGuard implements CanActivate {
  constructor(@Inject(CONFIG) private readonly config: Config) {}

  canActivate(context: ExecutionContext): boolean {
    const request = context.switchToHttp().getRequest<RawBodyRequest<Request>>();
    const timestamp = request.get('x-timestamp') ?? '';
    const signature = request.get('x-signature') ?? '';
    const body = request.rawBody;
    if (body && isAuthentic(this.config.CALLBACK_SECRET, body, timestamp, signature)) return true;
    throw new UnauthorizedException('X-Signature must sign the body and a recent X-Timestamp');
  }
}
